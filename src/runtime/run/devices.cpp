#include "runtime/run/devices.h"

#include <atomic>
#include <utility>

namespace weft {
namespace {

thread_local int chosen_device = kDefaultDevice;
std::atomic<int> default_device = 0;

}  // namespace

int currentDevice() { return chosen_device == kDefaultDevice ? +default_device : chosen_device; }

int chooseDevice(int device) { return std::exchange(chosen_device, device); }

void setDefaultDevice(int device) { default_device = device; }

}  // namespace weft
