#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "runtime/memory/host_pool.h"

namespace weft {

struct Prefix;

/// How a step lays a value out for itself.
struct Packing {
  /// Equal for two only if they give the same bytes.
  std::string key;
  /// At most.
  int64_t bytes = 0;
  /// What all of the value's packed forms may take together.
  int64_t allowance = 0;
  std::function<Memory()> pack;
  /// Makes the plain form again, on any thread and long after the step has gone. It is empty if
  /// packing loses something.
  std::function<Memory(const std::byte* packed)> unpack;
};

/// The forms in which one value is in memory: plain, which is row-major, and packed. A value never
/// changes, so none can go stale. A weight that is only ever used in one packed form is kept in
/// that alone.
class Forms {
 public:
  /// Tells this value from any other.
  uint64_t serial() const { return serial_; }

  void setPlain(Memory memory);
  /// In place of the plain form, how to make it.
  void setUnpacking(std::function<Memory()> unpack);
  /// In place of any other form, the first rows of a `Room`.
  void setPrefix(std::shared_ptr<const Prefix> prefix);
  /// Null if it has none, or has been unpacked since.
  std::shared_ptr<const Prefix> prefix() const;
  bool exist() const;
  /// Unpacks the value if it has to. Null if there is none.
  Memory plain();
  /// Null if it would have to be unpacked.
  Memory plainAtHand() const;
  /// For a reader that does not hold the memory: it stays for as long as the value does. Null if
  /// it is not there.
  const Memory& pinnedPlain();

  // The rest is the executor's.
  /// For a run that may do with a packed form. Null if the plain one is not there.
  Memory plainForPacking();
  /// Null unless it is at hand.
  Memory kept(const std::string& key);
  /// The same, but it is made if keeping it is worthwhile. That is not so the first time, since
  /// most values are used once. Forms that have fallen out of use make way, as when a recurrent
  /// network turns to its backward pass.
  ///
  /// `runs_plain` is the run's hold on the plain form. If that goes, it is reset.
  Memory packed(const Packing& packing, Memory& runs_plain);
  /// While this is so, as in the first trip of a loop, a form is made the first time.
  void setReuseCertain(bool is_certain) { is_reuse_certain_ = is_certain; }

 private:
  struct Packed {
    std::string key;
    int64_t bytes = 0;
    std::unique_ptr<Evictable> copy;
    /// How often it has been asked for in vain since another form was last used.
    int misses = 0;
  };

  static uint64_t newSerial();
  bool canReplacePlain(const Packing& packing, const Memory& runs_plain) const;
  Memory make(Packed& form, const Packing& packing, bool replaces_plain);

  uint64_t serial_ = newSerial();
  std::vector<Packed> packed_;
  bool is_reuse_certain_ = false;

  /// It guards all that follows.
  mutable std::mutex mutex_;
  Memory plain_;
  /// Set while the plain form is not there. It holds the packed one.
  std::function<Memory()> unpack_;
  std::shared_ptr<const Prefix> prefix_;
  /// The runs that have needed no plain form since one was last read, and how many it takes for
  /// that to go. The number grows each time that it has to come back.
  int64_t packed_runs_ = 0;
  int64_t patience_ = 2;
};

}  // namespace weft
