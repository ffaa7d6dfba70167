#include "runtime/record/trace.h"

#include <algorithm>

namespace weft {

Memory Buffer::contents() {
  Memory memory = forms.plain();
  if (!memory) {
    throw std::runtime_error("weft: this tensor has no value, because computing it failed earlier");
  }
  return memory;
}

uint32_t Trace::turnOf(NodeId id) const {
  const auto after = std::ranges::upper_bound(turns, id, {}, &Turn::first);
  return after == turns.begin() ? 0 : static_cast<uint32_t>(after - turns.begin() - 1);
}

Moment Trace::momentOf(NodeId id) const {
  const auto after = std::ranges::upper_bound(units, id, {}, &Unit::first);
  return (after == units.begin() ? after : after - 1)->moment;
}

void Trace::adopt(Subgraph part) {
  graph = std::move(part.graph);
  repeated.reset();
  for (Write& write : writes) write.node = part.numbers[write.node];
  for (Output& output : outputs) output.node = part.numbers[output.node];
  for (Turn& turn : turns) turn.first = part.numbers[turn.first];
  for (Unit& unit : units) unit.first = part.numbers[unit.first];
  for (Operator& recorded : operators) recorded.first = part.numbers[recorded.first];
  comparisons.clear();
}

}  // namespace weft
