#pragma once

#include <array>
#include <deque>

#include "codegen/kernel.h"
#include "runtime/record/trace.h"

// Says why a cache missed, by comparing with the nearest of its latest entries.

namespace weft {

class PlanHistory {
 public:
  /// Returns what is new about a trace with these outputs, and remembers it.
  std::string add(const Trace& trace, NodeSpan outputs);

  struct Entry {
    Graph graph;
    std::vector<NodeId> outputs;
    std::vector<Operator> operators;
  };

 private:
  std::deque<Entry> entries_;
};

class KernelHistory {
 public:
  /// Returns what is new about a kernel, and remembers it.
  std::string add(const Kernel& kernel, std::string name);

  struct Entry {
    Kernel kernel;
    std::string name;
    /// How many instructions it has of each Op.
    std::array<int, kOpTraits.size()> counts{};
  };

 private:
  std::deque<Entry> entries_;
};

}  // namespace weft
