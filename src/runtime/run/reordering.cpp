#include "runtime/run/reordering.h"

#include <cstring>

namespace weft {
namespace {

/// Returns where the next element goes.
template <size_t Bytes>
std::byte* copyInOrder(std::byte* to, const std::byte* from, const Layout& layout, size_t dim) {
  const int64_t size = layout.sizes[dim];
  const int64_t step = layout.strides[dim] * int64_t{Bytes};
  if (dim + 1 < layout.rank()) {
    for (int64_t i = 0; i < size; ++i)
      to = copyInOrder<Bytes>(to, from + (i * step), layout, dim + 1);
    return to;
  }
  for (int64_t i = 0; i < size; ++i, to += Bytes) std::memcpy(to, from + (i * step), Bytes);
  return to;
}

}  // namespace

void storeReordered(Buffer& buffer, Memory memory, const Graph& graph, NodeId node,
                    const Ints& order) {
  const DType type = graph[node].type;
  const Layout permuted =
      Layout::rowMajor(inOrder(graph.shape(node), order)).permuted(inverseOf(order));
  const auto stored =
      std::make_shared<const Buffer::Reordered>(std::move(memory), type, permuted.coalesced());
  buffer.reordered = stored;
  buffer.forms.setUnpacking([stored, type] {
    const Layout& layout = stored->layout;
    constexpr std::array kCopies{copyInOrder<1>, copyInOrder<2>, copyInOrder<4>, copyInOrder<8>};
    Memory plain = HostPool::instance().allocate(product(layout.sizes) * byteSize(type));
    kCopies[std::countr_zero(static_cast<uint64_t>(byteSize(type)))](
        plain.get(), stored->memory.get(), layout, 0);
    return plain;
  });
}

ReorderedInputs::ReorderedInputs(Trace& trace, const Capabilities& capabilities) : trace_(trace) {
  orders_.frees_outputs = trace.has_head_start && capabilities.shares_host_memory;
  if (std::ranges::none_of(trace.inputs,
                           [](const auto& input) { return input && !input->reordered.expired(); }))
    return;
  const Graph& graph = trace.graph;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op != Op::Input) continue;
    const size_t slot = graph.slot(id);
    const auto stored = trace.inputs[slot]->reordered.lock();
    if (stored == nullptr || stored->type != graph[id].type ||
        product(stored->layout.sizes) != graph.elementCount(id)) {
      continue;
    }
    // It may have been made with other sizes, as a pool's reduction is.
    const std::optional<Layout> layout = compose(Layout::rowMajor(graph.sizes(id)), stored->layout);
    if (!layout) continue;
    orders_.inputs[slot] = orderOf(*layout);
    swaps_.push_back({slot, trace.inputs[slot], std::make_shared<Buffer>()});
    swaps_.back().stand_in->forms.setPlain(stored->memory);
  }
  for (const Swap& swap : swaps_) trace.inputs[swap.slot] = swap.stand_in;
}

ReorderedInputs::~ReorderedInputs() {
  for (Swap& swap : swaps_) trace_.inputs[swap.slot] = std::move(swap.original);
}

}  // namespace weft
