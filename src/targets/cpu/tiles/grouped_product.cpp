// The groups' sizes are read when the step runs, and cut into blocks then. A task takes one block
// through its depth. An expert's weights are packed as any others are, and one that has no rows is
// never read.

#include <cstring>

#include "ir/grouped_product.h"
#include "targets/cpu/tiles/kept_factor.h"

namespace weft::cpu {
namespace {

constexpr int64_t kMaxGroupRows = 32 * kTileRows;
/// A block is this many panels wide at most, so that one group alone makes many tasks.
constexpr int64_t kGroupPanels = 2;
/// Reading a weight from memory takes as long as using it for this many rows.
constexpr int64_t kRowsPerRead = 8;

class GroupedRoutine final : public Routine {
 public:
  GroupedRoutine(KernelCache& cache, const Graph& graph, NodeId id)
      : shape_(GroupedProduct::of(graph, id)),
        groups_(graph.elementCount(graph.operands(id)[2])),
        left_bytes_(byteSize(graph[graph.operands(id)[0]].type)),
        sum_bytes_(byteSize(graph[id].type)),
        multiplier_(cache, {graph[graph.operands(id)[0]].type, graph[graph.operands(id)[1]].type},
                    std::max(shape_.rows() / (shape_.splits_depth ? 1 : groups_), kTileRows),
                    shape_.columns()),
        right_(
            std::make_shared<RightFactor>(graph, id, asContraction(), multiplier_.tile(),
                                          multiplier_.panelsAt(nullptr, asContraction().depth()))) {
    std::optional<Origin> origin = shape_.splits_depth ? std::nullopt : Origin::of(graph, id);
    if (origin) kept_.emplace(right_, std::move(*origin), graph, id);
  }

  bool keepsOperands() const override { return kept_.has_value(); }
  bool claimPackedOperands(Run& run) const override { return kept_ && kept_->claim(run); }

  void compute(Team& team, const Bindings& bindings) const override {
    const Memory packed = kept_ ? kept_->packed(team, bindings) : nullptr;
    const std::vector<Strip> strips = stripsOf(bindings);
    int64_t products = 0;
    for (const Strip& strip : strips)
      products += (strip.rows.count + kRowsPerRead) * (strip.depth.count + 1) * shape_.columns();
    const int64_t across = ceilDiv(shape_.columns(), kGroupPanels * multiplier_.width());
    inTasks(team, std::ssize(strips) * across, products, [&](int64_t number) {
      multiply(bindings, packed.get(), strips[number / across],
               shareOf(shape_.columns(), number % across, across, multiplier_.width()));
    });
  }

 private:
  /// Some rows of one group's result. With no depth, they are zeros.
  struct Strip {
    int64_t group;
    Interval rows;
    Interval depth;
  };

  Contraction asContraction() const {
    Contraction whole{shape_.left, shape_.right};
    whole.left.insert(0, shape_.right.sizes[0], 0);
    return whole;
  }

  std::vector<Strip> stripsOf(const Bindings& bindings) const {
    std::vector<Strip> strips;
    const auto add = [&](int64_t group, Interval rows, Interval depth) {
      const int64_t count = ceilDiv(rows.count, kMaxGroupRows);
      for (int64_t i = 0; i < count; ++i) {
        const Interval share = shareOf(rows.count, i, count, kTileRows);
        strips.push_back({group, {rows.first + share.first, share.count}, depth});
      }
    };
    const auto* ends = reinterpret_cast<const int32_t*>(bindings.operand(2));
    const int64_t extent = shape_.splits_depth ? shape_.depth() : shape_.rows();
    int64_t start = 0;
    for (int64_t group = 0; group < groups_; ++group) {
      const Interval own{start, std::clamp<int64_t>(ends[group], start, extent) - start};
      shape_.splits_depth ? add(group, {0, shape_.rows()}, own)
                          : add(group, own, {0, shape_.depth()});
      start = own.end();
    }
    if (!shape_.splits_depth) add(0, {start, extent - start}, {});
    return strips;
  }

  void multiply(const Bindings& bindings, const std::byte* packed, const Strip& strip,
                Interval columns) const {
    const int64_t first_row = (shape_.splits_depth ? strip.group * shape_.rows() : 0);
    const MatrixView sums =
        MatrixView{bindings.result, shape_.columns() * sum_bytes_, sum_bytes_}.from(
            first_row + strip.rows.first, columns.first);
    if (strip.depth.count == 0) {
      for (int64_t row = 0; row < strip.rows.count; ++row)
        std::memset(sums.from(row).data, 0, columns.count * sum_bytes_);
      return;
    }
    const int64_t batch = shape_.splits_depth ? 0 : strip.group;
    const int64_t word = multiplier_.dot().group;
    const int64_t blocks = ceilDiv(strip.depth.count, multiplier_.blockDepth());
    std::optional<RightFactor::Reader> reader;
    if (packed == nullptr)
      reader.emplace(*right_, bindings, batch, columns, multiplier_.blockDepth());
    LeftBlock left;
    Memory packed_left;
    for (int64_t block = 0; block < blocks; ++block) {
      Interval depth = shareOf(strip.depth.count, block, blocks, word);
      depth.first += strip.depth.first;
      readLeft(bindings, strip.rows, depth, left, packed_left);
      if (reader) {
        multiplier_.multiply(left, reader->read({{}, depth}), {0, columns.count}, sums, block > 0);
        continue;
      }
      const RightBlock right = right_->inWhole(packed, batch);
      const Panels next = block + 1 < blocks ? right.panels.from(columns.first, depth.end())
                                             : right.panels.from(columns.end());
      multiplier_.multiply(left, right.from(columns.first, depth.first), {0, columns.count}, sums,
                           block > 0, {next.data});
    }
  }

  /// In place if its rows are contiguous and whole words, and else packed into `scratch`.
  void readLeft(const Bindings& bindings, Interval rows, Interval depth, LeftBlock& left,
                Memory& scratch) const {
    const Ints& strides = shape_.left.strides;
    const std::byte* source = bindings.operand(0) + (shape_.left.offset * left_bytes_);
    const int64_t word = multiplier_.dot().group;
    if (strides[1] == 1 && depth.count % word == 0) {
      left.assign(
          rows.count, 1, depth.count / word, word * left_bytes_, [&](int64_t row, int64_t /*run*/) {
            return source + ((((rows.first + row) * strides[0]) + depth.first) * left_bytes_);
          });
      return;
    }
    Panels panels{nullptr, kTileRows, roundUp(depth.count, word), 8 * left_bytes_, word};
    scratch = allocateScratch(panels.bytesFor(rows.count));
    panels.data = scratch.get();
    Ints lines;
    Ints depths;
    listOffsets(shape_.left.dimensions(0, 1), rows, lines);
    listOffsets(shape_.left.dimensions(1, 2), depth, depths);
    pack(panels, source, lines, depths);
    left.assign(panels, rows.count, 1);
  }

  GroupedProduct shape_;
  int64_t groups_;
  int64_t left_bytes_;
  int64_t sum_bytes_;
  Multiplier multiplier_;
  std::shared_ptr<const RightFactor> right_;
  std::optional<KeptFactor> kept_;
};

}  // namespace

std::unique_ptr<Routine> planGroupedProduct(KernelCache& cache, const Graph& graph, NodeId id) {
  return std::make_unique<GroupedRoutine>(cache, graph, id);
}

}  // namespace weft::cpu
