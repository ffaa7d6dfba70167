// PyTorch's CUDA kernels, played by its CPU kernels on the same bytes.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>

#include <regex>
#include <set>
#include <span>

#include "../capture.h"
#include "../memory.h"
#include "attention.h"
#include "backend.h"
#include "pinned.h"
#include "torch/sparse/parts.h"

namespace weft::emulator {
namespace {

using at::Tensor;
using c10::DispatchKey;

void* bytesOf(const void* block) { return hostAddressOf(reinterpret_cast<uint64_t>(block)); }

void copyLayout(const Tensor& to, const Tensor& from) {
  c10::TensorImpl& impl = *to.unsafeGetTensorImpl();
  impl.set_sizes_and_strides(from.sizes(), from.strides(), from.storage_offset());
  impl._set_conj(from.is_conj());
  impl._set_neg(from.is_neg());
}

Tensor viewOf(c10::Storage storage, const Tensor& like) {
  const c10::DispatchKeySet keys(storage.device().is_cpu() ? DispatchKey::CPU : DispatchKey::CUDA);
  Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, like.dtype());
  copyLayout(tensor, like);
  return tensor;
}

void upload(const c10::Storage& gpu, const c10::Storage& host) {
  c10::DataPtr block = gpuAllocator().allocate(host.nbytes());
  if (host.nbytes() > 0) std::memcpy(bytesOf(block.get()), host.data(), host.nbytes());
  gpu.set_data_ptr_noswap(std::move(block));
  gpu.set_nbytes(host.nbytes());
}

void refuseIntegerProducts(const c10::FunctionSchema& schema, const torch::jit::Stack& stack) {
  static const std::set<std::string> products{"aten::addmm", "aten::baddbmm", "aten::bmm",
                                              "aten::mm"};
  if (!products.contains(schema.name())) return;
  const Tensor& first = torch::jit::peek(stack, 0, schema.arguments().size()).toTensor();
  TORCH_CHECK_NOT_IMPLEMENTED(!at::isIntegralType(first.scalar_type(), true),
                              "\"addmm_cuda\" not implemented for integers");
}

/// The results for the backward pass, in the shapes that PyTorch's meta function gives for CUDA.
void shapeBagsAsOnGpu(const c10::FunctionSchema& schema, const torch::jit::Stack& arguments,
                      torch::jit::Stack& stack) {
  if (schema.name() != "aten::_embedding_bag" &&
      schema.name() != "aten::_embedding_bag_forward_only")
    return;
  const Tensor& indices = arguments[1].toTensor();
  const Tensor& offsets = arguments[2].toTensor();
  const std::span results = std::span(stack).last(4);
  const Tensor places = at::arange(indices.numel(), indices.options());
  results[1] = (places.unsqueeze(1).ge(offsets).sum(1).sub(1)).to(indices.scalar_type());
  const Tensor counts = results[2].toTensor();
  results[2] = at::constant_pad_nd(counts, {0, offsets.numel() - counts.numel()});
  if (arguments[4].toInt() != 2) results[3] = indices.new_empty({0});
}

class Call {
 public:
  void run(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
    const c10::FunctionSchema& schema = op.schema();
    spans_gpus_ = schema.name().find("copy") != std::string::npos;
    for (c10::IValue& value : std::span(stack).last(schema.arguments().size())) {
      if (value.isDevice() && value.toDevice().is_cuda()) {
        if (value.toDevice().has_index()) guard_.reset_device(value.toDevice());
        value = c10::Device(at::kCPU);
      }
      if (value.isGenerator()) {
        TORCH_CHECK(value.toGenerator().device().is_cuda(), "a CUDA kernel got a host generator");
        value = at::detail::createCPUGenerator(value.toGenerator().current_seed());
      }
      value = map(value, &Call::toHost);
    }
    noteStream();
    refuseIntegerProducts(schema, stack);
    {
      const at::AutoDispatchBelowADInplaceOrView below_autograd;
      const torch::jit::Stack arguments = torch::jit::last(stack, schema.arguments().size()).vec();
      op.callBoxed(stack);
      shapeBagsAsOnGpu(schema, arguments, stack);
    }
    adoptChanges(schema.is_mutable());
    for (c10::IValue& value : std::span(stack).last(schema.returns().size()))
      value = map(value, &Call::toGpu);
  }

 private:
  template <typename T>
  struct Pair {
    T gpu;
    T host;
  };

  c10::IValue map(const c10::IValue& value, Tensor (Call::*convert)(const Tensor&)) {
    if (value.isTensor())
      return value.toTensor().defined() ? (this->*convert)(value.toTensor()) : value;
    if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
    c10::impl::GenericList list(value.toList().elementType());
    for (const c10::IValue& element : value.toListRef()) list.push_back(map(element, convert));
    return list;
  }

  std::vector<Tensor> mapParts(const Tensor& sparse, Tensor (Call::*convert)(const Tensor&)) {
    std::vector<Tensor> parts = aten::partsOf(sparse);
    for (Tensor& part : parts) part = (this->*convert)(part);
    return parts;
  }

  Tensor toHost(const Tensor& tensor) {
    for (const auto& [gpu, host] : tensors_) {
      if (gpu.is_same(tensor)) return host;
    }
    Tensor host = tensor;
    if (tensor.is_cuda()) {
      if (!guard_.current_device()) guard_.reset_device(tensor.device());
      TORCH_CHECK(spans_gpus_ || tensor.device() == guard_.current_device(),
                  "an emulated kernel got tensors on two GPUs");
      host = aten::isSparse(tensor) ? aten::sparseLike(tensor, mapParts(tensor, &Call::toHost))
                                    : viewOf(hostStorageOf(tensor.storage()), tensor);
      if (tensor.requires_grad() && !host.is_inference()) host.set_requires_grad(true);
    }
    return tensors_.emplace_back(tensor, host).host;
  }

  c10::Storage hostStorageOf(const c10::Storage& storage) {
    for (const auto& [gpu, host] : storages_) {
      if (gpu.is_alias_of(storage)) return host;
    }
    const auto address = reinterpret_cast<uint64_t>(storage.data());
    TORCH_CHECK(address == 0 || gpuOfAddress(address) == storage.device().index(), "a tensor on ",
                storage.device(), " has memory from elsewhere");
    const c10::Storage host(c10::Storage::use_byte_size_t(), storage.nbytes(),
                            c10::DataPtr(bytesOf(storage.data()), at::kCPU), c10::GetCPUAllocator(),
                            /*resizable=*/true);
    return storages_.emplace_back(storage, host).host;
  }

  Tensor toGpu(const Tensor& tensor) {
    for (const auto& [gpu, host] : tensors_) {
      if (host.is_same(tensor)) return gpu;
    }
    if (aten::isSparse(tensor)) return aten::sparseLike(tensor, mapParts(tensor, &Call::toGpu));
    TORCH_CHECK_NOT_IMPLEMENTED(
        tensor.layout() == at::kStrided && !tensor.is_quantized() && !tensor.is_nested(),
        "the emulator has only dense and sparse tensors");
    return viewOf(gpuStorageOf(tensor.storage()), tensor);
  }

  c10::Storage gpuStorageOf(const c10::Storage& storage) {
    for (const auto& [gpu, host] : storages_) {
      if (host.is_alias_of(storage)) return gpu;
    }
    const c10::Storage gpu(c10::Storage::use_byte_size_t(), 0, &gpuAllocator(), /*resizable=*/true);
    upload(gpu, storage);
    return storages_.emplace_back(gpu, storage).gpu;
  }

  /// A kernel may have resized an argument, or given it another storage.
  void adoptChanges(bool is_mutable) {
    if (!is_mutable) return;
    for (const auto& [gpu, host] : storages_) {
      if (host.data() != bytesOf(gpu.data())) upload(gpu, host);
    }
    for (const auto& [gpu, host] : tensors_) {
      if (!gpu.is_cuda()) continue;
      if (aten::isSparse(gpu)) {
        aten::setParts(gpu, host, mapParts(host, &Call::toGpu));
      } else {
        gpu.unsafeGetTensorImpl()->set_storage_keep_dtype(gpuStorageOf(host.storage()));
        copyLayout(gpu, host);
      }
    }
  }

  c10::OptionalDeviceGuard guard_;
  bool spans_gpus_ = false;
  std::vector<Pair<Tensor>> tensors_;
  std::vector<Pair<c10::Storage>> storages_;
};

/// As on a GPU, a captured product keeps addresses and nothing else. It takes a workspace the first
/// time, and a temporary block for a matrix with no unit stride.
void captureProduct(const c10::OperatorHandle& op, torch::jit::Stack& stack, void* stream) {
  static auto* workspaces = new std::map<void*, c10::DataPtr>();
  if (!workspaces->contains(stream)) workspaces->emplace(stream, gpuAllocator().allocate(1));
  const size_t count = op.schema().arguments().size();
  TORCH_CHECK(op.schema().arguments().back().is_out(), "the emulator captures only out= calls");
  torch::jit::Stack kept = torch::jit::pop(stack, count);
  stack.push_back(kept.back());
  c10::DataPtr temporary;
  for (c10::IValue& value : kept) {
    if (!value.isTensor()) continue;
    const Tensor tensor = value.toTensor();
    if (tensor.dim() > 1 && tensor.stride(-1) > 1 && tensor.stride(-2) > 1)
      temporary = gpuAllocator().allocate(1);
    const c10::Storage& owner = tensor.storage();
    value = viewOf({c10::Storage::use_byte_size_t(), owner.nbytes(),
                    c10::DataPtr(owner.mutable_data(), owner.device())},
                   tensor);
  }
  captureWork(stream, [op, kept, uses_freed_block = temporary.get() != nullptr] {
    TORCH_CHECK(!uses_freed_block, "a graph uses memory that has been freed");
    torch::jit::Stack arguments = kept;
    Call().run(op, arguments);
  });
}

bool startsUpload(const c10::OperatorHandle& op, const torch::jit::Stack& stack) {
  if (op.operator_name().name != "aten::copy_") return false;
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(stack, 3);
  return arguments[2].toBool() && startUpload(arguments[0].toTensor(), arguments[1].toTensor());
}

void callOnCpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  if (void* stream = capturedStream()) {
    captureProduct(op, *stack, stream);
  } else if (startsUpload(op, *stack)) {
    noteStream();
    torch::jit::drop(*stack, 2);
  } else {
    Call().run(op, *stack);
  }
}

torch::Library& libraryFor(DispatchKey key) {
  return *new torch::Library(torch::Library::IMPL, "aten", key, __FILE__, __LINE__);
}

}  // namespace

void registerKernels() {
  addAttention(libraryFor(DispatchKey::CPU));
  addAttentionChoice(libraryFor(DispatchKey::CUDA));
  // A CUDA build has no kernel for the first kind. The second are composed of others by device.
  const std::regex cpu_only(
      ".*(_add_relu|histogram|_spdiags|slow_conv3d|mkldnn|_for_cpu|_sparse_mm_reduce|from_file).*");
  const std::regex composed("copy_|_?convolution|convolution_backward|_conj_physical|mode.values");
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const auto& [cpu, gpu] :
       {std::pair(DispatchKey::CPU, DispatchKey::CUDA),
        std::pair(DispatchKey::SparseCPU, DispatchKey::SparseCUDA),
        std::pair(DispatchKey::SparseCsrCPU, DispatchKey::SparseCsrCUDA)}) {
    torch::Library& library = libraryFor(gpu);
    for (const c10::OperatorName& full : dispatcher.getAllOpNames()) {
      const std::optional<c10::OperatorHandle> op = dispatcher.findSchema(full);
      if (!op || full.getNamespace() != "aten") continue;
      const std::string name = c10::toString(full).substr(std::strlen("aten::"));
      if (name == "_fused_sdp_choice") continue;
      if (op->hasKernelForDispatchKey(cpu)
              ? !std::regex_match(name, cpu_only)
              : cpu == DispatchKey::CPU && std::regex_match(name, composed)) {
        library.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunction<callOnCpu>());
      }
    }
  }
}

}  // namespace weft::emulator
