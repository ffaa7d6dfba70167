#pragma once

#include "passes/appends.h"
#include "runtime/memory/room.h"
#include "runtime/record/trace.h"

// A cache of keys that grows by concatenation is kept in a `Room`, where a token costs only its own
// rows. Only the executor knows. For anyone else, such a value is unpacked.

namespace weft {

/// While it exists, a trace's inputs that grow stand for their rooms, and its graph appends to
/// them. A run that fails has written only rows that no value has.
class GrowingInputs : Immovable {
 public:
  /// `outputs` are the nodes of the trace's outputs, and are changed with its graph.
  GrowingInputs(Trace& trace, std::span<NodeId> outputs);
  ~GrowingInputs();

 private:
  struct Swap {
    size_t slot;
    std::shared_ptr<Buffer> original;
    /// Held here too, so that no step takes it for its own.
    std::shared_ptr<Buffer> stand_in;
    std::shared_ptr<Room> room;
    int64_t rows;
  };
  struct Grown {
    Buffer* buffer;
    std::shared_ptr<const Prefix> prefix;
  };

  std::shared_ptr<Room> roomFor(const Growth& growth);

  Trace& trace_;
  size_t scalar_count_;
  /// Empty if nothing grows.
  std::optional<Graph> recorded_;
  /// What the trace repeats, which its new graph does not.
  std::shared_ptr<RepeatedGraph> repeated_;
  std::vector<Swap> swaps_;
  std::vector<Grown> grown_;
};

}  // namespace weft
