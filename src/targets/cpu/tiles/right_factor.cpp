#include "targets/cpu/tiles/right_factor.h"

#include <cstring>

#include "runtime/memory/scratch.h"
#include "support/bytes.h"

namespace weft::cpu {
namespace {

/// A task packs this many panels at a time.
constexpr int64_t kPanelsInStrip = 4;
constexpr int64_t kMinPackedWords = 16;
constexpr int64_t kPackingTasksPerThread = 4;
/// Of an element, in multiplications.
constexpr int64_t kCostOfPacking = 16;

bool coversAll(Layout layout, int64_t count) {
  layout = layout.permuted(layout.memoryOrder());
  return layout.offset == 0 && layout.isContiguous() && product(layout.sizes) == count;
}

/// Adds 128 to signed bytes, or takes it away again. Panels are whole vectors.
void flipSigns(std::byte* data, int64_t bytes) {
  constexpr int64_t kVectorBytes = 16;
  for (std::byte* at = data; at < data + bytes; at += kVectorBytes) {
    for (int64_t i = 0; i < kVectorBytes; ++i) at[i] ^= std::byte{0x80};
  }
}

}  // namespace

RightFactor::RightFactor(const Graph& graph, NodeId call, const Contraction& shape,
                         const Tile& tile, const Panels& panels)
    : batch_(shape.batch()),
      columns_(shape.columns()),
      depth_(shape.depth()),
      panels_(panels),
      vectors_(tile.vectors),
      is_biased_(tile.dot().biases_right),
      value_bytes_(graph.byteCount(graph.operands(call)[1])),
      is_lossless_(coversAll(shape.right, graph.elementCount(graph.operands(call)[1]))) {
  const NodeSpan operands = graph.operands(call).subspan(1);
  const auto add = [&](const Layout& layout, size_t depth_rank) {
    const size_t split = layout.rank() - depth_rank;
    const Part& part = parts_.emplace_back(layout, layout.dimensions(1, split).coalesced(),
                                           layout.dimensions(split, layout.rank()).coalesced(),
                                           byteSize(graph[operands[parts_.size()]].type));
    for (const Layout* each : {&part.columns, &part.depth}) {
      appendToKey(key_, each->sizes);
      appendToKey(key_, each->strides);
    }
    appendToKey(key_, std::array{part.offsetOf(0), part.offsetOf(batch_ - 1), part.element_bytes});
  };
  add(shape.right, shape.depth_rank);
  if (shape.coding) {
    codes_ = shape.coding->codes;
    groups_ = shape.right.sizes[2];
    exact_scale_ = tile.decoding->exactScale();
    for (const Coding::Adjustment& adjustment : shape.coding->adjustments)
      add(adjustment.layout, 1);
  }
  appendToKey(key_, Ints{batch_, panels_.width, panels_.group, is_biased_ ? 1 : 0,
                         exact_scale_ ? 1 : 0, codes_ ? static_cast<int64_t>(*codes_) : -1});

  if (std::ranges::is_sorted(parts_[0].depth.memoryOrder())) return;
  // Going along the depth in the source's order reads each of its cache lines once.
  Ints depths;
  listOffsets(parts_[0].depth, {0, depth_}, depths);
  order_ = identityOrder(depth_ / panels_.group);
  std::ranges::sort(order_, {}, [&](int64_t word) { return depths[word * panels_.group]; });
}

RightBlock RightFactor::blockAt(std::byte* data, int64_t lines, int64_t depth, int64_t groups,
                                Header header) const {
  RightBlock block{panels_, {}, header.least_code};
  block.panels.data = data;
  block.panels.depth = roundUp(depth, panels_.group);
  if (header.has_nibbles) block.panels.element_bits = 4;
  int64_t used = block.panels.bytesFor(lines);
  for (size_t i = 1; i < parts_.size(); ++i) {
    Panels& parameters = block.parameters[i - 1];
    used = roundUp(used, sizeof(Header));
    parameters = {data == nullptr ? nullptr : data + used, panels_.width, groups,
                  8 * parts_[i].element_bytes};
    used += parameters.bytesFor(lines);
  }
  return block;
}

RightBlock RightFactor::wholeAt(const std::byte* packed, Header header) const {
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): tiles do not write to panels.
  std::byte* data = packed == nullptr ? nullptr : const_cast<std::byte*>(packed) + headerBytes();
  return blockAt(data, lines(), depth_, groups_, header);
}

int64_t RightFactor::bytesOf(const RightBlock& block, int64_t lines) const {
  int64_t bytes = (std::ssize(parts_) * headerBytes()) + block.panels.bytesFor(lines);
  for (const Panels& parameters : block.parameters) bytes += parameters.bytesFor(lines);
  return bytes;
}

RightBlock RightFactor::inWhole(const std::byte* packed, int64_t batch) const {
  return wholeAt(packed, codes_ ? *reinterpret_cast<const Header*>(packed) : Header{})
      .from(batch * (lines() / batch_));
}

RightFactor::Header RightFactor::headerFor(const Routine::Bindings& bindings) const {
  const std::optional<int64_t> least =
      leastOfNibbles(std::span(bindings.operand(1), value_bytes_), *codes_);
  if (least && exact_scale_) {
    const size_t operand = 2 + *exact_scale_;
    const std::span scales(reinterpret_cast<const uint16_t*>(bindings.operand(operand)),
                           bindings.run.graph().elementCount(bindings.operands[operand]));
    constexpr uint32_t kLargest = std::bit_cast<uint32_t>(Decoding::kMaxExactScale) >> 16U;
    if (std::ranges::any_of(scales, [](uint32_t bits) { return (bits & 0x7FFFU) > kLargest; }))
      return {};
  }
  return {least.has_value(), least.value_or(0)};
}

NibbleFormat RightFactor::nibblesOf(const RightBlock& block) const {
  return {panels_.width / vectors_, vectors_ * panels_.group, block.least_code};
}

void RightFactor::packInto(const RightBlock& block, const Routine::Bindings& bindings,
                           int64_t batch, Interval columns, IntSpan depths, IntSpan order,
                           Interval groups) const {
  Ints lines;
  const auto sourceOf = [&](size_t part) {
    listOffsets(parts_[part].columns, columns, lines);
    return bindings.operand(part + 1) + parts_[part].offsetOf(batch);
  };
  Panels wide = block.panels;
  Memory staged;
  if (wide.element_bits == 4) {
    wide.element_bits = 8;
    staged = allocateScratch(wide.bytesFor(columns.count));
    wide.data = staged.get();
  }
  const std::byte* source = sourceOf(0);
  pack(wide, source, lines, depths, order);
  if (staged)
    nibblesOf(block).squeeze(std::span(wide.data, wide.bytesFor(columns.count)), block.panels.data);
  if (is_biased_) flipSigns(wide.data, wide.bytesFor(columns.count));

  Ints offsets;
  for (size_t i = 1; i < parts_.size(); ++i) {
    listOffsets(parts_[i].depth, groups, offsets);
    source = sourceOf(i);
    pack(block.parameters[i - 1], source, lines, offsets);
  }
}

Memory RightFactor::packWhole(Team& team, const Routine::Bindings& bindings, bool stays) const {
  const Header header = stays && codes_ ? headerFor(bindings) : Header{};
  Memory memory = HostPool::instance().allocate(bytesOf(wholeAt(nullptr, header), lines()));
  if (codes_) std::construct_at(reinterpret_cast<Header*>(memory.get()), header);
  Ints all_depths;
  if (isInterleaved()) listOffsets(parts_[0].depth, {0, depth_}, all_depths);
  const int64_t products = kCostOfPacking * batch_ * columns_ * depth_;
  const int64_t wanted = ceilDiv(
      std::min(team.tasksFor(workOfProducts(products)), kPackingTasksPerThread * team.threads()),
      batch_);
  // Where there are too few strips, they are cut along the depth, and then into single panels.
  const int64_t words = depth_ / panels_.group;
  const bool can_cut_depth = !codes_ && !is_biased_ && depth_ % panels_.group == 0;
  const int64_t most_cuts = can_cut_depth ? ceilDiv(words, kMinPackedWords) : 1;
  const int64_t panels = ceilDiv(columns_, panels_.width);
  const int64_t strips =
      std::clamp(ceilDiv(wanted, most_cuts), ceilDiv(panels, kPanelsInStrip), panels);
  const int64_t cuts = std::min(ceilDiv(wanted, strips), most_cuts);
  inTasks(team, batch_ * strips * cuts, products, [&](int64_t number) {
    const int64_t batch = number / (strips * cuts);
    const Interval columns = shareOf(columns_, number / cuts % strips, strips, panels_.width);
    const RightBlock block = inWhole(memory.get(), batch).from(columns.first);
    if (isInterleaved()) {
      const Interval turns = shareOf(words, number % cuts, cuts, 4);
      packInto(block, bindings, batch, columns, all_depths,
               IntSpan(order_).subspan(turns.first, turns.count), {0, groups_});
      return;
    }
    const Interval part = shareOf(depth_, number % cuts, cuts, kMinPackedWords * panels_.group);
    Ints depths;
    listOffsets(parts_[0].depth, part, depths);
    packInto(block.from(0, part.first), bindings, batch, columns, depths, {}, {0, groups_});
  });
  return memory;
}

Memory RightFactor::unpackWhole(const std::byte* packed) const {
  Memory plain = HostPool::instance().allocate(value_bytes_);
  Ints depths;
  Ints lines;
  listOffsets(parts_[0].depth, {0, depth_}, depths);
  std::vector<std::byte> staged(panels_.panelBytes());
  Panels panel = panels_;
  panel.data = staged.data();
  for (int64_t batch = 0; batch < batch_; ++batch) {
    for (int64_t first = 0; first < columns_; first += panel.width) {
      const RightBlock block = inWhole(packed, batch).from(first);
      if (block.panels.element_bits == 4) {
        nibblesOf(block).expand(block.panels.data, staged);
      } else {
        std::memcpy(staged.data(), block.panels.data, staged.size());
      }
      if (is_biased_) flipSigns(staged.data(), std::ssize(staged));
      listOffsets(parts_[0].columns, {first, std::min(panel.width, columns_ - first)}, lines);
      unpack(panel, plain.get() + parts_[0].offsetOf(batch), lines, depths);
    }
  }
  return plain;
}

RightFactor::Reader::Reader(const RightFactor& factor, const Routine::Bindings& bindings,
                            int64_t batch, Interval columns, int64_t deepest)
    : factor_(factor), bindings_(bindings), batch_(batch), columns_(columns) {
  const int64_t groups = ceilDiv(deepest * factor.groups_, factor.depth_);
  scratch_ = allocateScratch(
      factor.bytesOf(factor.blockAt(nullptr, columns.count, deepest, groups, {}), columns.count));
}

RightBlock RightFactor::Reader::read(const DepthBlock& block) {
  const RightBlock packed =
      factor_.blockAt(scratch_.get(), columns_.count, block.elements.count, block.runs.count, {});
  listOffsets(factor_.parts_[0].depth, block.elements, depths_);
  factor_.packInto(packed, bindings_, batch_, columns_, depths_, {}, block.runs);
  return packed;
}

}  // namespace weft::cpu
