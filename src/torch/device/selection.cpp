#include "torch/device/selection.h"

#include <atomic>
#include <mutex>

#include <ATen/Context.h>

#include "torch/device/device.h"

namespace weft::aten {
namespace {

std::recursive_mutex choice_mutex;
/// Until then, the default follows the rank.
std::atomic<bool> has_default = false;
/// Whether there has been a storage.
std::atomic<bool> is_open = false;
/// By the program, as opposed to by default.
std::array<std::atomic<bool>, kMaxDevices> was_chosen;
std::atomic<int> other_index = 0;

bool hasSeveralDevices() { return capabilities().has_several_devices; }

/// The ranks of one machine take its devices in turn.
c10::DeviceIndex indexOfRank() {
  const char* given = std::getenv("LOCAL_RANK");
  const long rank = given == nullptr ? 0 : std::strtol(given, nullptr, 10);
  return static_cast<c10::DeviceIndex>(rank <= 0 ? 0 : rank % std::max(backend().deviceCount(), 1));
}

}  // namespace

std::atomic<int> export_count = 0;

const Capabilities& capabilitiesOfCaller() {
  const Recorder* capture = tracer().caller().capture;
  return capture != nullptr ? capture->capabilities() : backend().target->capabilities;
}

const at::AcceleratorHooksInterface& libraryHooks() {
  return at::globalContext().getAcceleratorHooksInterface(libraryTraits().device_type);
}

void requireTarget() {
  const std::optional<std::string> obstacle = targetChoice().obstacle(deviceIndex());
  TORCH_CHECK(!obstacle, *obstacle);
}

c10::DeviceIndex deviceCount() { return static_cast<c10::DeviceIndex>(backend().deviceCount()); }

c10::DeviceIndex deviceIndex() {
  if (!hasSeveralDevices()) return 0;
  if (!has_default) [[unlikely]] {
    // A launcher may set the rank after the import.
    const std::scoped_lock lock(choice_mutex);
    if (!has_default) setDefaultDevice(indexOfRank());
  }
  return static_cast<c10::DeviceIndex>(currentDevice());
}

c10::DeviceIndex checkedIndex(c10::DeviceIndex index) {
  if (index < 0 || index == deviceIndex()) return deviceIndex();
  const int wanted = +index;
  if (!hasSeveralDevices()) {
    TORCH_CHECK(wanted == other_index, "there is no device weft:", wanted,
                "; the only one is weft:0");
    return 0;
  }
  if (index < deviceCount()) return index;
  requireTarget();
  TORCH_CHECK(false, "there is no device weft:", wanted, "; ", backend().describeDeviceCount());
}

void selectDevice(c10::DeviceIndex index) {
  const c10::DeviceIndex checked = checkedIndex(index);
  if (!hasSeveralDevices() || index < 0) return;
  was_chosen.at(checked) = true;
  chooseDevice(checked);
  const std::scoped_lock lock(choice_mutex);
  if (is_open) return;
  setDefaultDevice(checked);
  has_default = true;
}

c10::DeviceIndex enterDevice(c10::DeviceIndex index) {
  const c10::DeviceIndex previous = deviceIndex();
  if (const c10::DeviceIndex checked = checkedIndex(index); checked != previous) {
    was_chosen.at(checked) = true;
    chooseDevice(checked);
  }
  return previous;
}

void restoreDevice(c10::DeviceIndex index) noexcept {
  if (!hasSeveralDevices() || index < 0 || index == deviceIndex()) return;
  // A guard around the first storage must not lead back to a default that this has replaced.
  chooseDevice(was_chosen[index] ? index : kDefaultDevice);
}

void addDeviceName(int index) { other_index = index; }

void startLibrary() {
  if (isLibraryOnHost()) return;
  at::globalContext().lazyInitDevice(libraryTraits().device_type);
  // Or else `is_pinned` would not ask about memory that the library has pinned.
  at::globalContext().lazyInitDevice(kDeviceType);
}

void openDevice() {
  const c10::DeviceIndex index = deviceIndex();
  Target& target = *backend().target;
  const auto is_usable = [&] { return is_open && target.isOpen(index); };
  if (is_usable()) [[likely]] {
    return;
  }
  const std::scoped_lock lock(choice_mutex);
  if (is_usable()) return;
  requireTarget();
  if (!target.isOpen(index)) {
    startLibrary();
    target.open(index);
    was_chosen.at(index) = true;
    closeAtExit();
  }
  if (!has_default) setDefaultDevice(index);
  has_default = true;
  is_open = true;
}

void closeAtExit() {
  const auto close = [](int status, void* /*argument*/) {
    setInterpreter({});
    // The C library goes on with the other handlers, under the new status.
    if (runtime().close() && status == 0) std::exit(EXIT_FAILURE);  // NOLINT(concurrency-mt-unsafe)
  };
  on_exit(close, nullptr);
}

c10::Device libraryDevice() {
  return isLibraryOnHost() ? c10::Device(at::kCPU)
                           : c10::Device(libraryTraits().device_type, deviceIndex());
}

}  // namespace weft::aten
