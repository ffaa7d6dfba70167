#include "runtime/run/growing.h"

#include <algorithm>

#include "runtime/run/transfer.h"
#include "support/ownership.h"

namespace weft {
namespace {

/// A quarter more, so that each row is moved four times on average. A short value may double,
/// since each move also costs a plan.
int64_t capacityFor(int64_t rows) {
  constexpr int64_t kFewRows = 128;
  return rows + std::max(rows / 4, std::min(rows, kFewRows));
}

}  // namespace

GrowingInputs::GrowingInputs(Trace& trace, std::span<NodeId> outputs)
    : trace_(trace), scalar_count_(trace.scalars.size()) {
  const Graph& graph = trace.graph;
  std::vector<Growth> growths;
  std::map<NodeId, std::shared_ptr<Room>> rooms;
  for (Growth& growth : findGrowth(graph, outputs)) {
    const std::shared_ptr<Room> room = roomFor(growth);
    if (room == nullptr) continue;
    room->taken = graph.shape(growth.joins.back())[growth.dim];
    growth.capacity = room->capacity();
    for (const NodeId join : growth.joins) rooms[join] = room;
    const size_t slot = graph.slot(growth.input);
    swaps_.push_back({slot, trace.inputs[slot], std::make_shared<Buffer>(), room,
                      graph.shape(growth.input)[growth.dim]});
    swaps_.back().stand_in->forms.setPlain(room->memory);
    growths.push_back(std::move(growth));
  }
  if (growths.empty()) return;
  for (const Trace::Output& output : trace.outputs) {
    const auto room = rooms.find(output.node);
    if (room == rooms.end()) continue;
    grown_.push_back(
        {output.buffer.get(), std::make_shared<Prefix>(room->second, graph.sizes(output.node))});
  }
  recorded_ = std::exchange(trace.graph, appendInPlace(graph, growths, outputs, trace.scalars));
  repeated_ = std::move(trace.repeated);
  for (const Swap& swap : swaps_) trace.inputs[swap.slot] = swap.stand_in;
}

GrowingInputs::~GrowingInputs() {
  if (!recorded_) return;
  trace_.graph = std::move(*recorded_);
  trace_.scalars.resize(scalar_count_);
  trace_.repeated = std::move(repeated_);
  for (Swap& swap : swaps_) {
    trace_.inputs[swap.slot] = std::move(swap.original);
    swap.room->taken = swap.rows;
  }
  // The run has left the whole room in each that it got to. Only their rows stay taken.
  for (auto& [buffer, prefix] : grown_) {
    if (!buffer->forms.exist()) continue;
    Room& room = *prefix->room;
    room.taken = std::max(room.taken, prefix->sizes[room.dim]);
    buffer->forms.setPrefix(std::move(prefix));
  }
}

/// One that begins with the input, and whose next rows are free. Null if it is better off without.
std::shared_ptr<Room> GrowingInputs::roomFor(const Growth& growth) {
  const Graph& graph = trace_.graph;
  const std::shared_ptr<Buffer>& buffer = trace_.inputs[graph.slot(growth.input)];
  const DType type = graph[growth.input].type;
  const Ints sizes = graph.sizes(growth.input);
  const int64_t rows = graph.shape(growth.joins.back())[growth.dim];

  std::shared_ptr<const Prefix> old = buffer->forms.prefix();
  if (old && (old->room->type != type || old->room->dim != growth.dim || old->sizes != sizes))
    old = nullptr;
  // It is never filled, or a plain value could be all of its memory.
  if (old && old->room->taken == sizes[growth.dim] && rows < old->room->capacity())
    return old->room;
  // Any other reader would have to unpack it.
  if (!growth.is_attended) return nullptr;

  Ints roomy = sizes;
  roomy[growth.dim] = capacityFor(rows);
  const int64_t bytes = product(roomy) * byteSize(type);
  HostPool& pool = HostPool::instance();
  if (!pool.hasRoomFor(bytes)) return nullptr;
  const Memory source = old ? old->room->memory : buffer->forms.plain();
  if (!source || Transfer::filling(source) != nullptr) return nullptr;
  const auto moved = std::make_shared<Prefix>(
      std::make_shared<Room>(pool.allocate(bytes), type, std::move(roomy), growth.dim), sizes);
  copyElements(moved->room->memory.get(), moved->layout(), source.get(),
               old ? old->layout() : Layout::rowMajor(sizes), byteSize(type));
  // So that all the caches of a model are not held twice until the trace ends.
  if (hasOwners(buffer, 1)) buffer->forms.setPrefix(moved);
  return moved->room;
}

}  // namespace weft
