#pragma once

#include <unordered_map>

#include "passes/written_runs.h"
#include "runtime/record/trace.h"

namespace weft {

/// What small writes have replaced in the host's memory of some inputs. Unless it is told to forget
/// them, it puts the inputs back as they were when it goes.
class UndoLog : Immovable {
 public:
  UndoLog() = default;
  ~UndoLog();

  /// From now on, writes to the input's `memory` may be logged.
  void cover(Buffer& input, std::byte* memory, int64_t bytes);
  /// Keeps what a write is about to replace. It declines if the memory is not covered, or if more
  /// has been kept for it than a copy would take.
  bool tryKeep(std::byte* memory, const WrittenRuns& runs, std::span<std::byte* const> addresses);
  /// The writes stand, so the inputs lose their values.
  void forget();

 private:
  struct Input {
    Buffer* buffer;
    int64_t allowance;
  };
  struct Entry {
    std::byte* memory;
    Ints offsets;
    int64_t run_bytes;
    std::vector<std::byte> replaced;
  };

  std::unordered_map<const std::byte*, Input> inputs_;
  std::vector<Entry> entries_;
};

}  // namespace weft
