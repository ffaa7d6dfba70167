#include "targets/cuda/target.h"

#include "targets/cuda/plan.h"
#include "targets/cuda/source/nvrtc.h"

namespace weft::cuda {
namespace {

class CudaTarget final : public Target {
 public:
  explicit CudaTarget(Gpu::Allocator allocate)
      : Target({.has_several_devices = true}), allocate_(std::move(allocate)) {}

  DeviceFacts facts(int device) const override {
    const GpuFacts gpu = describeGpu(device);
    return {gpu.name, gpu.multiprocessors, gpu.architecture,
            gpu.name + " (sm_" + std::to_string(gpu.architecture) + "), with NVRTC " +
                compilerVersion()};
  }

  std::map<std::string, int64_t> counts() const override {
    return {{"graph_launches", LaunchGraph::launchCount()},
            {"captured_calls", CallGraphs::replayCount()}};
  }

  std::unique_ptr<Plan> plan(const PlanRequest& request) override {
    return planFor(request, gpuOf(request.trace.device), graphs_);
  }
  /// Keys name the compiler and the architecture, which are not known until a GPU is open.
  std::string fingerprint() const override { return "cuda"; }

  bool isIdle(int device) const override { return gpuOf(device).isIdle(); }
  void wait(int device, const std::function<void()>& now_and_then) const override {
    gpuOf(device).synchronize(now_and_then);
  }

 private:
  /// Never destroyed, because tensors may outlive static destructors.
  MemoryPool& openMemory(int device) override { return *new Gpu(device, allocate_); }
  Gpu& gpuOf(int device) const { return static_cast<Gpu&>(*memoryOf(device)); }

  Gpu::Allocator allocate_;
  Graphs graphs_;
};

}  // namespace

std::unique_ptr<Target> makeTarget(Gpu::Allocator allocate) {
  return std::make_unique<CudaTarget>(std::move(allocate));
}

}  // namespace weft::cuda
