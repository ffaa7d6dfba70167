#pragma once

#include "runtime/record/trace.h"

namespace weft {

/// The pending work behind some values, and the steps that it would become.
struct Explanation {
  enum class Kind : uint8_t { Input, Kernel, Routine, LibraryCall, ControlFlow, Executable };

  /// A value that is in memory already, or a step.
  struct Part {
    Kind kind;
    std::string name;
    /// What it stores, such as `%3 f32[4, 8]`.
    std::vector<std::string> results;
    /// The earlier parts whose results it reads.
    std::vector<size_t> reads;
    /// A kernel's loops, those of a routine's epilogue, or those in some regions.
    std::string code;
  };

  /// One line for each node, beside the operator that recorded it.
  std::string graph;
  /// In the order in which they would run.
  std::vector<Part> parts;
};

/// `trace` has not been cut, and `kept` are the nodes that the program's tensors hold. Those that
/// lead to `wanted` are stored, as a flush would store them.
Explanation explain(const Trace& trace, NodeSpan wanted, NodeSpan kept,
                    bool as_whole_graphs = false);

std::string toString(const Explanation& explanation);

/// The steps as boxes, each below those that it reads from, with a kernel's code as its tooltip.
/// Only the last 400 parts are drawn.
std::string toSvg(const Explanation& explanation);

}  // namespace weft
