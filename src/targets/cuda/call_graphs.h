#pragma once

#include "runtime/record/trace.h"
#include "support/lru_cache.h"
#include "targets/cuda/gpu.h"

namespace weft::cuda {

/// Makes commands of library calls, so that they can be part of a graph.
///
/// Captured work has its addresses built in. So an operand that moves from run to run is copied
/// through a stage that stays put, if it is small. A call with a large one is not worth capturing.
class CallGraphs {
 public:
  struct Operand {
    std::byte* address;
    int64_t bytes;
    bool is_result;
    /// Where the captured work has it.
    std::byte* place = address;
  };

  /// Null if the call has to be run. `key` names a step of a plan, and `operands` are the arguments
  /// and then the results. During a capture the program must not wait for the whole GPU, so one is
  /// made only if `may_capture`.
  std::optional<Command> commandFor(Gpu& gpu, std::string key, LibraryCall& call,
                                    std::span<Operand> operands, bool may_capture);

  /// Of all calls in this process.
  static int64_t replayCount();

 private:
  struct Entry {
    std::string signature;
    /// Null for an operand that is staged.
    std::vector<std::byte*> addresses;
    std::optional<Command> command;
    /// In a row, with nothing changed.
    int64_t runs = 0;
    int failures = 0;
  };
  /// What all captures on one GPU share.
  struct Workspace {
    void* stream = nullptr;
    Memory stage;
  };

  /// Returns whether earlier runs give reason to think that a capture would last.
  static bool follow(Entry& entry, std::string signature, std::span<const Operand> operands);
  const Workspace& workspaceOf(const Gpu& gpu);

  static constexpr size_t kRememberedCalls = 4096;
  LruCache<Entry> entries_{kRememberedCalls};
  std::map<const Gpu*, Workspace> workspaces_;
};

}  // namespace weft::cuda
