#include "torch/device/device.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include "runtime/cache/disk_cache.h"
#include "torch/device/generator.h"
#include "torch/device/graph.h"
#include "torch/device/memory_accounts.h"
#include "torch/device/openmp.h"
#include "torch/device/pinned_allocator.h"
#include "torch/device/profiler.h"
#include "torch/device/selection.h"
#include "torch/device/storage.h"
#include "torch/dispatch/operator_table.h"
#include "torch/library/allocator.h"
#include "torch/library/errors.h"

namespace weft::aten {
namespace {

thread_local NestedDevice* nested_device = nullptr;

/// Kernels share PyTorch's OpenMP team with the library calls between them.
class TorchHost final : public Host {
 public:
  Caller& caller() override { return currentCaller(); }
  bool wantsDeterminism() const override { return at::globalContext().deterministicAlgorithms(); }
  int threadCount() const override { return at::get_num_threads(); }

  void setUpExecutorThread(const ThreadSettings& settings, const Affinity& affinity) override {
    team.part();
    useThreads(settings.thread_count);
    if (isLibraryOnHost()) poolThisThreadsAllocations();
    borrowProfilerOnThisThread();
    holdThisThreadsWarnings();
    const std::optional<Affinity> places = placesOfBoundThreads();
    team.runOnEach([&](int member, int /*size*/) {
      settings.applyFloatMode();
      // OpenMP has then bound the program's thread to one core, and would bind this one to the
      // same.
      if (!places || member == 0) places.value_or(affinity).apply();
    });
  }

  int forkTeam(const Team::Worker& worker) override { return startParallelRegion(worker); }
  void joinTeam() override { endParallelRegion(); }

  void block(const std::function<void()>& wait) override { interpreter.block(wait); }
  void checkInterrupt() override {
    try {
      interpreter.check_signals();
    } catch (...) {
      ++caller().interrupts;
      throw;
    }
  }
  void afterWait() override { issueHeldWarnings(); }
  void afterFailure(const Failure& failure) override { interpreter.forget_undone(failure); }

  std::exception_ptr errorOf(ErrorKind kind, const std::string& message) const override {
    return aten::errorOf(kind, message);
  }
  bool isOutOfMemory(const std::exception_ptr& error) const override {
    return isTorchOutOfMemory(error) || Host::isOutOfMemory(error);
  }
  std::exception_ptr errorOfLoss(const std::exception_ptr& error) const override {
    return withContext(error, "this tensor has no value, because of that earlier error");
  }

  CallSite callSite() override {
    return nested_device != nullptr ? nested_device->site : interpreter.call_site(caller().thread);
  }
  void refuseSync(const std::string& message) override { interpreter.refuse_sync(message); }
  std::unique_ptr<Span> span(std::string_view kind, std::string_view detail) override {
    return profilerSpan(kind, detail);
  }

  std::unique_ptr<Span> borrowProfiler() override { return aten::borrowProfiler(); }

  Interpreter interpreter;
};

TorchHost& torchHost() {
  static auto* host = new TorchHost();
  return *host;
}

/// Everything runs in program order. So every stream is that order, and one stream never has to
/// wait for another.
class DeviceGuard final : public c10::impl::DeviceGuardImplInterface {
 public:
  c10::DeviceType type() const override { return kDeviceType; }
  c10::DeviceIndex deviceCount() const noexcept override { return aten::deviceCount(); }
  c10::Device getDevice() const override { return device(); }
  void setDevice(c10::Device target) const override { selectDevice(target.index()); }
  void uncheckedSetDevice(c10::Device target) const noexcept override {
    restoreDevice(target.index());
  }
  c10::Device exchangeDevice(c10::Device target) const override {
    return {kDeviceType, enterDevice(target.index())};
  }
  void synchronizeDevice(c10::DeviceIndex /*index*/) const override { waiter().synchronize(); }
  /// Every type but the quantized ones.
  c10::DeviceCapability getDeviceCapability(c10::Device target) const override {
    checkedIndex(target.index());
    c10::DeviceCapability capability;
    auto& types = capability.capability_data.supported_scalar_types;
    types.has_QInt8 = types.has_QUInt8 = types.has_QInt32 = 0;
    types.has_QUInt4x2 = types.has_QUInt2x4 = 0;
    return capability;
  }

  c10::Stream getStream(c10::Device target) const override { return streamOf(target); }
  c10::Stream getDefaultStream(c10::Device target) const override { return streamOf(target); }
  c10::Stream getNewStream(c10::Device target, int /*priority*/) const override {
    return streamOf(target);
  }
  c10::Stream getStreamFromGlobalPool(c10::Device target, bool /*urgent*/) const override {
    return streamOf(target);
  }
  c10::Stream exchangeStream(c10::Stream target) const override {
    return streamOf(target.device());
  }
  bool queryStream(const c10::Stream& /*target*/) const override { return isFinished(); }
  void synchronizeStream(const c10::Stream& /*target*/) const override { waiter().synchronize(); }

  // NOLINTNEXTLINE(*-override): PyTorch 2.11 does not ask.
  bool isStreamCapturing(const c10::Stream& /*target*/) const { return tracer().isCapturing(); }

  /// Backward records untimed events all the time, and those must not cut the graph.
  void record(void** event, const c10::Stream& /*target*/, c10::DeviceIndex /*index*/,
              c10::EventFlag flag) const override {
    if (flag != c10::EventFlag::BACKEND_DEFAULT) return;
    waiter().synchronize(FlushCause::Event);
    if (*event == nullptr) *event = new Time();
    *static_cast<Time*>(*event) = std::chrono::steady_clock::now();
  }
  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<Time*>(event);
  }
  void block(void* /*event*/, const c10::Stream& /*target*/) const override {}
  bool queryEvent(void* event) const override { return event != nullptr || isFinished(); }
  void synchronizeEvent(void* event) const override {
    if (event == nullptr) waiter().synchronize();
  }
  double elapsedTime(void* start, void* end, c10::DeviceIndex /*index*/) const override {
    TORCH_CHECK(start != nullptr && end != nullptr,
                "both events must be created with enable_timing=True, and recorded");
    const auto elapsed = *static_cast<Time*>(end) - *static_cast<Time*>(start);
    return std::chrono::duration<double, std::milli>(elapsed).count();
  }

 private:
  using Time = std::chrono::steady_clock::time_point;

  static c10::Stream streamOf(c10::Device target) {
    return c10::Stream(
        c10::Stream::DEFAULT,
        capabilities().has_several_devices && target.has_index() ? target : device());
  }
  /// Starts the pending work, or a program that polls would poll for ever.
  static bool isFinished() {
    tracer().flush(FlushCause::Sync);
    return executor().isIdle();
  }
};

class Hooks final : public at::PrivateUse1HooksInterface {
 public:
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  c10::DeviceIndex deviceCount() const override { return aten::deviceCount(); }
  c10::DeviceIndex getCurrentDevice() const override { return deviceIndex(); }
  void setCurrentDevice(c10::DeviceIndex index) const override { selectDevice(index); }
  c10::DeviceIndex exchangeDevice(c10::DeviceIndex index) const override {
    return enterDevice(index);
  }
  c10::DeviceIndex maybeExchangeDevice(c10::DeviceIndex index) const override {
    return exchangeDevice(index);
  }
  at::Device getDeviceFromPtr(void* data) const override { return deviceOfAddress(data); }
  at::Allocator* getPinnedMemoryAllocator() const override { return &pinnedAllocator(); }
  bool isPinnedPtr(const void* data) const override { return isPinned(data); }

  const at::Generator& getDefaultGenerator(c10::DeviceIndex /*index*/) const override {
    return defaultGenerator();
  }
  at::Generator getNewGenerator(c10::DeviceIndex index) const override {
    return makeGenerator(capabilities().has_several_devices
                             ? c10::Device(kDeviceType, checkedIndex(index))
                             : device());
  }
  void resizePrivateUse1Bytes(const c10::Storage& storage, size_t bytes) const override {
    resizeStorage(storage, static_cast<int64_t>(bytes));
  }
};

/// Lets a forked child go on using the device. It comes after every other `pthread_atfork` of
/// weft's, so that work is finished before those take their locks.
void prepareForForks() {
  const auto before = [] {
    // Copies to and from the device use this thread's team. A child would inherit it without its
    // members, and wait for them for ever.
    dismissTeam();
    runtime().beforeFork();
  };
  pthread_atfork(before, [] { runtime().afterFork(false); }, [] { runtime().afterFork(true); });
}

void registerOnce() {
  TORCH_CHECK(!at::isPrivateUse1HooksRegistered(),
              "weft needs PyTorch's one slot for an outside device, but '",
              c10::get_privateuse1_backend(), "' has taken it");
  c10::register_privateuse1_backend("weft");
  c10::impl::registerDeviceGuard(kDeviceType, new DeviceGuard());
  at::RegisterPrivateUse1HooksInterface(new Hooks());
  c10::SetAllocator(kDeviceType, &allocator());
  installPinnedAllocator();
  startMemoryAccounts();
  HostPool::instance().setOutOfMemoryHandler(
      [](const OutOfMemory& error) { C10_THROW_ERROR(OutOfMemoryError, error.what()); });
  installLibraryAllocator();
  registerOperators();
  registerAutocast();
  registerGraphs();

  prepareForForks();
  closeAtExit();
}

}  // namespace

c10::Device device() { return {kDeviceType, deviceIndex()}; }

const TargetChoice& targetChoice() {
  static const auto* choice = new TargetChoice(host());
  return *choice;
}

Runtime& runtime() {
  if (nested_device != nullptr) return nested_device->runtime_;
  // Never destroyed, because tensors may outlive static destructors.
  static auto* runtime = new Runtime(host(), *backend().target, DiskCache::usersFolder());
  return *runtime;
}

NestedDevice::NestedDevice() : runtime_(Runtime::Nested{runtime()}) { nested_device = this; }
NestedDevice::~NestedDevice() { nested_device = nullptr; }

NestedDevice* nestedDevice() { return nested_device; }

void registerDevice() {
  static std::once_flag registered;
  std::call_once(registered, registerOnce);
}

Host& host() { return torchHost(); }

void setInterpreter(const Interpreter& interpreter) { torchHost().interpreter = interpreter; }

const Interpreter& interpreter() { return torchHost().interpreter; }

std::string describeOrigin(const std::string& operator_name) {
  return "from " + operator_name + placeOf(host().callSite()) + ", which weft ran later";
}

}  // namespace weft::aten
