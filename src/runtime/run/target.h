#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <map>

#include "runtime/run/capabilities.h"
#include "runtime/run/devices.h"
#include "runtime/run/plan.h"

namespace weft {

struct DeviceFacts {
  std::string name;
  /// How many things it does at once: threads, or a GPU's multiprocessors.
  int processors = 0;
  /// In its maker's numbering, or 0.
  int architecture = 0;
  /// One line for the user, which also says what compiles for it.
  std::string description;
};

/// A kind of place where work runs, with all its devices.
///
/// It is given each flushed graph whole. It may take that through the passes, one step for each
/// kernel (plan_builder.h), or hand all of it to another compiler as a single step. A graph says
/// what each of its nodes does, checks and library calls too, so a plan needs nothing else.
class Target {
 public:
  explicit Target(const Capabilities& capabilities) : capabilities(capabilities) {}
  virtual ~Target() = default;

  virtual DeviceFacts facts(int device) const = 0;
  /// Totals of its own since the process began, by name.
  virtual std::map<std::string, int64_t> counts() const { return {}; }

  /// Comes before the first storage on a device, which stays open until the process ends.
  void open(int device) { pools_.at(device) = &openMemory(device); }
  std::vector<int> openDevices() const;
  /// Null unless the device is open.
  MemoryPool* memoryOf(int device) const { return pools_.at(device); }

  /// On the executor thread. The plan serves each later trace that has the same graph and device.
  virtual std::unique_ptr<Plan> plan(const PlanRequest& request) = 0;
  /// With the keys of its kernels, this has to say all that their code depends on, besides Weft.
  virtual std::string fingerprint() const = 0;

  /// A run may end once its work has been launched. These ask an open device about that work.
  virtual bool isIdle(int /*device*/) const { return true; }
  /// A long wait calls `now_and_then`, which may end it by throwing.
  virtual void wait(int /*device*/, const std::function<void()>& /*now_and_then*/) const {}

  const Capabilities capabilities;

 private:
  virtual MemoryPool& openMemory(int device) = 0;

  std::array<std::atomic<MemoryPool*>, kMaxDevices> pools_{};
};

inline std::vector<int> Target::openDevices() const {
  std::vector<int> open;
  for (int device = 0; device < kMaxDevices; ++device) {
    if (pools_[device] != nullptr) open.push_back(device);
  }
  return open;
}

}  // namespace weft
