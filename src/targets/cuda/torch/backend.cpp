#include "targets/cuda/torch/backend.h"

#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/StreamGuard.h>

#include "support/shared_library.h"
#include "targets/cuda/source/nvrtc.h"
#include "targets/cuda/target.h"
#include "targets/cuda/torch/attention.h"
#include "targets/cuda/torch/capture.h"

namespace weft::cuda {
namespace {

Memory allocateOnGpu(Host& host, int64_t bytes) {
  const c10::Device gpu(at::kCUDA, static_cast<c10::DeviceIndex>(currentDevice()));
  const c10::StreamGuard on_stream(c10::Stream(c10::Stream::DEFAULT, gpu));
  // CUDA's allocator tells the profiler of the thread that calls it.
  const auto loan = host.borrowProfiler();
  c10::DataPtr block = cachingAllocator().allocate(std::max<int64_t>(bytes, 1));
  auto* data = static_cast<std::byte*>(block.get());
  return {data, [&host, block = std::move(block)](std::byte* /*data*/) mutable {
            const auto later_loan = host.borrowProfiler();
            block.clear();
          }};
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(Host& host)
      : Backend(makeTarget([&host](int64_t bytes) { return allocateOnGpu(host, bytes); }),
                {.device_type = at::kCUDA,
                 .autocast_type = at::kHalf,
                 .asserts_on_bad_data = true,
                 .covers_narrow_floats = true,
                 .has_several_attentions = true}) {}

  int deviceCount() const override { return at::detail::getCUDAHooks().deviceCount(); }

  std::optional<std::string> obstacle(int device) const override {
    if (std::optional<std::string> lack = lackOfGpus()) return lack;
    try {
      checkSupport(describeGpu(device));
      compilerVersion();
    } catch (const Unavailable& error) {
      return error.what();
    }
    return std::nullopt;
  }

  c10::DeviceAllocator* sharedAllocator() const override { return &cachingAllocator(); }

  bool callSubstitute(const c10::OperatorHandle& op, torch::jit::Stack& stack) const override {
    return callAttention(op, stack);
  }
  std::string signatureOf(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
                          c10::ArrayRef<c10::Storage> inputs) const override {
    return signatureOfCall(op, arguments, inputs);
  }
  bool capture(void* stream, c10::function_ref<void()> call) const override {
    return allocatesNothingOn(stream, call);
  }
};

}  // namespace

std::unique_ptr<Backend> makeBackend(Host& host) { return std::make_unique<CudaBackend>(host); }

std::optional<std::string> lackOfGpus() {
  if (!at::detail::getCUDAHooks().isBuilt()) return "this PyTorch was built without CUDA";
  if (at::detail::getCUDAHooks().deviceCount() == 0) return "PyTorch sees no GPU";
  return std::nullopt;
}

c10::DeviceAllocator& cachingAllocator() {
  return dynamic_cast<c10::DeviceAllocator&>(*at::detail::getCUDAHooks().getCUDADeviceAllocator());
}

}  // namespace weft::cuda
