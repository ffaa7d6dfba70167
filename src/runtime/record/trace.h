#pragma once

#include <functional>

#include "ir/range.h"
#include "ir/subgraph.h"
#include "runtime/inspect/cause.h"
#include "runtime/memory/forms.h"
#include "runtime/memory/pool.h"
#include "runtime/record/caller.h"
#include "runtime/record/check.h"
#include "runtime/record/operators.h"
#include "runtime/record/repeated_graph.h"

namespace weft {

/// What the host knows of some integers, without reading the device's memory.
struct KnownIntegers {
  DType type;
  Range range = Range::of(type);
  /// All of them, or none.
  std::vector<std::byte> bytes;
};

/// A value that is in memory, or will be once the executor has finished task number `ticket`.
struct Buffer {
  /// The range that the host has found in some of its elements.
  struct Scan {
    DType type;
    Layout region;
    Range range;
  };

  /// Memory that has the value with its dimensions permuted.
  struct Reordered {
    Memory memory;
    DType type;
    /// Where the value's elements are, in order.
    Layout layout;
  };

  /// After that there are none only if the value was lost to a failure.
  Forms forms;
  uint64_t ticket = 0;
  SkippedWrite skipped_write;
  /// The executor's note. It lasts until the value is unpacked.
  std::weak_ptr<const Reordered> reordered;

  /// The plain form. Throws if the value was lost.
  Memory contents();

  // The recorder's notes.
  std::unique_ptr<KnownIntegers> known;
  std::vector<Scan> scans;
  /// The Input node that stands for this buffer in one trace.
  uint64_t trace_number = 0;
  NodeId input = kNoNode;
};

/// What a Call node lacks to be run: someone else's code, and its arguments that are not values. It
/// runs on the executor thread.
class LibraryCall {
 public:
  virtual ~LibraryCall() = default;
  /// Must not write to `arguments`. Fills the preallocated `results`, and sets the null ones.
  virtual void run(std::span<const Memory> arguments, std::span<Memory> results) = 0;

  /// Whether any thread can run it, in a moment and without waiting for another.
  virtual bool isBrief() const { return false; }

  /// Empty if its launches cannot be captured. Calls that have the same signature, and the
  /// same addresses, launch the same work.
  virtual std::string signature() const { return {}; }
  /// As `run`, on a stream that is being captured. Returns whether the work can be replayed,
  /// which it cannot if it uses memory that has been freed since.
  virtual bool capture(void* /*stream*/, std::span<const Memory> /*arguments*/,
                       std::span<Memory> /*results*/) {
    return false;
  }
};

/// Another way to compute an operator, with which its kernels can be compared.
class Reference {
 public:
  virtual ~Reference() = default;
  /// An operand with no value is null. So is a result that it cannot vouch for.
  virtual std::vector<Memory> compute(std::span<const Memory> operands) = 0;
  /// Says how two values of a result differ, if by more than rounding.
  virtual std::optional<std::string> difference(size_t result, const Memory& actual,
                                                const Memory& expected,
                                                std::span<const Memory> operands) = 0;
};

/// A stretch of a generator's stream. Draw number i is a hash of `seed` and `offset + i`, so it
/// does not depend on when, where or how often it is computed.
struct Draws {
  uint64_t seed;
  uint64_t offset;
};

/// The work between two flushes: a graph, and what differs from one run of it to the next.
struct Trace {
  /// A storage that was written to, and that the program still holds.
  struct Output {
    uint32_t storage;
    /// When it first had a value.
    Moment birth;
    NodeId node;
    std::shared_ptr<Buffer> buffer;
    /// Its value before the trace, if it had one.
    std::shared_ptr<Buffer> previous;
  };
  /// A storage took the value `node`.
  struct Write {
    uint32_t storage;
    NodeId node;
    uint32_t turn;
    Moment moment;
  };
  /// The nodes from `first` until the next unit were recorded in one go, and fail together.
  struct Unit {
    NodeId first;
    Moment moment;
  };
  /// Threads share a trace, so that they do not cut each other's work. From node `first` until the
  /// next turn, `caller` recorded.
  struct Turn {
    std::shared_ptr<Caller> caller;
    NodeId first;
  };

  /// The scalars `slot` and `slot + 1` are the offset and the seed of `count` random numbers.
  struct Draw {
    int64_t slot;
    int64_t count;
  };
  /// An operator that began at node `first`, and the whole values of the storages that it read
  /// (kNoNode for none) and wrote.
  struct Comparison {
    std::shared_ptr<Reference> reference;
    NodeId first;
    std::vector<NodeId> operands;
    std::vector<NodeId> results;
  };

  uint32_t turnOf(NodeId id) const;
  Caller& callerOf(NodeId id) const { return *turns[turnOf(id)].caller; }
  Moment momentOf(NodeId id) const;
  /// Replaces the graph by a part of it, which has all that is written.
  void adopt(Subgraph part);

  Graph graph;
  /// Set if that has lent `graph`.
  std::shared_ptr<RepeatedGraph> repeated;
  Ints scalars;
  std::vector<std::shared_ptr<Buffer>> inputs;
  std::vector<std::shared_ptr<LibraryCall>> calls;
  std::vector<CheckError> checks;
  std::vector<Write> writes;
  std::vector<Output> outputs;
  std::vector<Turn> turns;
  std::vector<Unit> units;
  std::vector<Operator> operators;
  std::vector<Draw> draws;
  std::vector<Comparison> comparisons;
  /// The inputs of storages that the program let go of before the flush. Unlike the count of their
  /// owners, that does not depend on timing. Only a compiler of whole graphs is told.
  std::vector<const Buffer*> dropped;

  int device = 0;
  /// Where it was flushed.
  CallSite site;
  /// Whether the program is expected to go on recording while it runs.
  bool has_head_start = false;
  /// Whether colliding writes have to be made in order, on a target that has the choice.
  bool is_deterministic = false;
  /// Whether the program has come to wait until it has run.
  std::function<bool()> is_awaited = [] { return false; };
};

}  // namespace weft
