#include "torch/library/mirror.h"

#include <c10/core/CPUAllocator.h>

#include "runtime/memory/resident.h"
#include "torch/device/profiler.h"
#include "torch/device/selection.h"
#include "torch/library/allocator.h"

namespace weft::aten {
namespace {

c10::Storage unboundStorage(size_t bytes, c10::Device place) {
  return {c10::Storage::use_byte_size_t(), bytes, c10::DataPtr(nullptr, place),
          place.is_cpu() ? c10::GetCPUAllocator() : backend().sharedAllocator(),
          /*resizable=*/true};
}

}  // namespace

c10::IValue mapTensors(const c10::IValue& value,
                       c10::function_ref<at::Tensor(const at::Tensor&)> replace) {
  if (value.isTensor()) return value.toTensor().defined() ? replace(value.toTensor()) : value;
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& element : value.toListRef()) list.push_back(mapTensors(element, replace));
  return list;
}

void forEachTensor(const c10::IValue& value, c10::function_ref<void(const at::Tensor&)> visit) {
  if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor());
  if (!value.isTensorList() && !value.isOptionalTensorList()) return;
  for (const c10::IValue& element : value.toListRef()) forEachTensor(element, visit);
}

bool isWritten(const c10::Argument& argument) {
  // Batch norm's schemas do not admit that they update these.
  if (argument.name() == "running_mean" || argument.name() == "running_var") return true;
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

void callOnCopies(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                  c10::function_ref<void()> call, const Substitution& substitution) {
  std::vector<std::pair<at::Tensor, at::Tensor>> written;
  auto parameter = op.schema().arguments().begin();
  for (c10::IValue& value : std::span(stack).last(op.schema().arguments().size())) {
    const bool is_written = isWritten(*parameter++);
    value = mapTensors(value, [&](const at::Tensor& tensor) {
      at::Tensor copy = substitution.to_copy(tensor, is_written);
      if (is_written) written.emplace_back(tensor, copy);
      return copy;
    });
  }
  call();
  for (const auto& [argument, copy] : written) {
    if (!argument.is_same(copy)) substitution.write_back(argument, copy);
  }
  for (c10::IValue& result : std::span(stack).last(op.schema().returns().size())) {
    result = mapTensors(result, [&](const at::Tensor& tensor) {
      const auto same = std::ranges::find_if(
          written, [&](const auto& pair) { return pair.second.is_same(tensor); });
      return same != written.end() ? same->first : substitution.from_copy(tensor);
    });
  }
}

void checkDevices(const c10::FunctionSchema& schema, size_t position, const c10::IValue& value) {
  const c10::Argument& argument = schema.arguments()[position];
  forEachTensor(value, [&](const at::Tensor& tensor) {
    if (isOnDevice(tensor)) return;
    const bool is_written = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
    const bool may_be_on_host =
        !schema.name().starts_with("aten::") || (tensor.dim() == 0 && !is_written) ||
        argument.name() == "indices" || argument.name().ends_with("lengths");
    TORCH_CHECK(tensor.is_cpu() && may_be_on_host,
                "Expected all tensors to be on the same device, but ", schema.name(), " got '",
                argument.name(), "' on ", tensor.device(), " and others on ", device());
  });
}

at::Tensor hostTensor(const at::Tensor& like) {
  return tensorOn(unboundStorage(like.storage().nbytes(), at::kCPU), like);
}

void bindStorage(const c10::Storage& library, Memory memory) {
  if (!memory) {
    library.set_data_ptr_noswap(c10::DataPtr(nullptr, library.device()));
    return;
  }
  memory = readable(std::move(memory));
  std::byte* data = memory.get();
  library.set_data_ptr_noswap({data, new Memory(std::move(memory)),
                               [](void* owner) { delete static_cast<Memory*>(owner); },
                               library.device()});
}

at::Tensor libraryTensor(const at::Tensor& like, Memory memory) {
  c10::Storage library = unboundStorage(like.storage().nbytes(), libraryDevice());
  bindStorage(library, std::move(memory));
  return tensorOn(std::move(library), like);
}

Memory takeMemory(c10::Storage library) {
  const auto bytes = static_cast<int64_t>(library.nbytes());
  // A storage that cannot be resized belongs to someone else, such as NumPy.
  if (library.use_count() == 1 && library.resizable()) {
    if (Memory pooled = pooledMemory(library.data())) return pooled;
    auto* data = static_cast<std::byte*>(library.mutable_data());
    return deviceMemory().adopt(data, bytes, [owner = std::move(library)]() mutable {
      const auto loan = borrowProfiler();
      owner = {};
    });
  }
  return deviceMemory().allocateCopy(static_cast<const std::byte*>(library.data()), bytes);
}

at::Tensor Mirror::operator()(const at::Tensor& tensor) {
  const int64_t bytes = storageOf(tensor).bytes();
  const auto found = std::ranges::find_if(
      entries_, [&](const Entry& entry) { return entry.device.is_alias_of(tensor); });
  if (found != entries_.end()) return tensorOn(found->library, tensor);
  entries_.push_back({tensor, unboundStorage(bytes, libraryDevice())});
  return tensorOn(entries_.back().library, tensor);
}

std::vector<c10::IValue> Mirror::snapshot(c10::ArrayRef<c10::IValue> arguments) {
  std::vector<c10::IValue> copies;
  for (const c10::IValue& argument : arguments) {
    copies.push_back(mapTensors(argument, [&](const at::Tensor& tensor) {
      if (isOnDevice(tensor)) return (*this)(tensor);
      at::Tensor copy = tensor.clone();
      if (tensor.unsafeGetTensorImpl()->is_wrapped_number())
        copy.unsafeGetTensorImpl()->set_wrapped_number(true);
      return copy;
    }));
  }
  return copies;
}

}  // namespace weft::aten
