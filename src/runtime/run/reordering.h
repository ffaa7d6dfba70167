#pragma once

#include "passes/layouts.h"
#include "runtime/record/trace.h"
#include "runtime/run/capabilities.h"

// Values that a head start leaves with their dimensions permuted: see `Orders`. Only the executor
// knows. For anyone else, such a value is unpacked.

namespace weft {

/// `memory` has the value of `node`, with its dimensions permuted by `order`.
void storeReordered(Buffer& buffer, Memory memory, const Graph& graph, NodeId node,
                    const Ints& order);

/// While it exists, a trace's inputs that are permuted stand for what is in memory.
class ReorderedInputs : Immovable {
 public:
  ReorderedInputs(Trace& trace, const Capabilities& capabilities);
  ~ReorderedInputs();

  const Orders& orders() const { return orders_; }

 private:
  struct Swap {
    size_t slot;
    std::shared_ptr<Buffer> original;
    /// Held here too, so that no step takes it for its own.
    std::shared_ptr<Buffer> stand_in;
  };

  Trace& trace_;
  Orders orders_;
  std::vector<Swap> swaps_;
};

}  // namespace weft
