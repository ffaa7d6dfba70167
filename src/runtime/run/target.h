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
  /// How many things it does at once: such as threads, or multiprocessors.
  int processors = 0;
  /// In its maker's numbering, or 0.
  int architecture = 0;
  /// One line for the user, which also says what compiles for it.
  std::string description;
};

/// A kind of place where work runs, with all its devices.
///
/// It is given each flushed graph whole. It may take that through the passes, one step for each
/// kernel (plan_builder.h), or hand it to another compiler, with a step of its own only for each
/// library call. The graph says what each node does; the values of scalars, the words of errors and
/// the other arguments of calls come with each run.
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
  bool isOpen(int device) const { return pools_.at(device) != nullptr; }
  MemoryPool& memory(int device) const {
    ensure(isOpen(device), "a device is used before it is open");
    return *pools_[device];
  }

  /// On the executor thread. The plan serves each later trace that has the same graph and device.
  virtual std::unique_ptr<Plan> plan(const PlanRequest& request) = 0;
  /// What else a plan depends on, such as the forms in which it holds the trace's inputs.
  virtual std::string planKey(const Trace& /*trace*/) const { return {}; }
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
    if (isOpen(device)) open.push_back(device);
  }
  return open;
}

}  // namespace weft
