#include "torch/mirror.h"

#include <c10/core/CPUAllocator.h>

#include "torch/library_allocator.h"

namespace weft::aten {

c10::IValue mapTensors(const c10::IValue& value,
                       c10::function_ref<at::Tensor(const at::Tensor&)> replace) {
  if (value.isTensor()) return value.toTensor().defined() ? replace(value.toTensor()) : value;
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& element : value.toListRef()) list.push_back(mapTensors(element, replace));
  return list;
}

void checkDevices(const c10::FunctionSchema& schema, size_t position, const c10::IValue& value) {
  const c10::Argument& argument = schema.arguments()[position];
  mapTensors(value, [&](const at::Tensor& tensor) {
    if (isOnDevice(tensor)) return tensor;
    const bool is_written = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
    const bool may_be_on_host =
        !schema.name().starts_with("aten::") || (tensor.dim() == 0 && !is_written) ||
        argument.name() == "indices" || argument.name().ends_with("lengths");
    TORCH_CHECK(tensor.is_cpu() && may_be_on_host,
                "Expected all tensors to be on the same device, but ", schema.name(), " got '",
                argument.name(), "' on ", tensor.device(), " and others on weft:0");
    return tensor;
  });
}

c10::Storage unboundStorage(int64_t bytes) {
  return {c10::Storage::use_byte_size_t(), static_cast<size_t>(bytes),
          c10::DataPtr(nullptr, at::kCPU), c10::GetCPUAllocator(), /*resizable=*/true};
}

void bindStorage(const c10::Storage& host, Memory memory) {
  if (!memory) {
    host.set_data_ptr_noswap(c10::DataPtr(nullptr, at::kCPU));
    return;
  }
  std::byte* data = memory.get();
  host.set_data_ptr_noswap({data, new Memory(std::move(memory)),
                            [](void* owner) { delete static_cast<Memory*>(owner); }, at::kCPU});
}

at::Tensor hostTensor(const at::Tensor& like, Memory memory) {
  c10::Storage host = unboundStorage(static_cast<int64_t>(like.storage().nbytes()));
  bindStorage(host, std::move(memory));
  return tensorOn(std::move(host), like);
}

Memory takeMemory(c10::Storage host) {
  // A storage that cannot be resized belongs to someone else, such as NumPy.
  if (host.use_count() == 1 && host.resizable()) {
    if (Memory pooled = pooledMemory(host.data())) return pooled;
    auto* data = static_cast<std::byte*>(host.mutable_data());
    const auto bytes = static_cast<int64_t>(host.nbytes());
    return MemoryPool::instance().adopt(data, bytes,
                                        [owner = std::move(host)]() mutable { owner = {}; });
  }
  Memory copy = MemoryPool::instance().allocate(static_cast<int64_t>(host.nbytes()));
  std::memcpy(copy.get(), host.data(), host.nbytes());
  return copy;
}

at::Tensor Mirror::operator()(const at::Tensor& tensor) {
  const int64_t bytes = storageOf(tensor).bytes();
  const auto found = std::ranges::find_if(
      entries_, [&](const Entry& entry) { return entry.device.is_alias_of(tensor); });
  if (found != entries_.end()) return tensorOn(found->host, tensor);
  entries_.push_back({tensor, unboundStorage(bytes)});
  return tensorOn(entries_.back().host, tensor);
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
