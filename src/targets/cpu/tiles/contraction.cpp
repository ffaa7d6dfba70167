// A task takes a block of the result through the depth, one cache-sized step at a time, and then
// runs the epilogue on it. The left factor is read in place where it can be. The right one is
// packed: once and for all if it is a weight that stays, and otherwise by each task as it goes.

#include "support/bytes.h"
#include "targets/cpu/tiles/block_kernel.h"
#include "targets/cpu/tiles/left_factor.h"
#include "targets/cpu/tiles/routine.h"

namespace weft::cpu {
namespace {

/// With fewer blocks of the result than this, a long depth is shared among tasks too.
constexpr int64_t kEnoughBlocks = 16;
constexpr int64_t kMinBlocksInPart = 4;
constexpr int64_t kTasksPerThread = 4;
/// In elements. Cutting a smaller block costs more than uneven threads do.
constexpr int64_t kSmallBlock = 6144;
/// Packing the left factor pays only if this many panels then use it.
constexpr int64_t kPanelsToRepayPacking = 3;
/// Bounds on a right factor that is packed whole for one product.
constexpr int64_t kAlwaysSharedBytes = int64_t{4} << 20;
constexpr int64_t kMaxSharedBytes = int64_t{32} << 20;

/// Turns every dimension whose stride in `layout` is negative around, there and in `twin`.
void makeRising(Layout& layout, Layout& twin) {
  for (size_t d = 0; d < layout.rank(); ++d) {
    if (layout.strides[d] >= 0) continue;
    for (Layout* turned : {&layout, &twin}) {
      turned->offset += (turned->sizes[d] - 1) * turned->strides[d];
      turned->strides[d] = -turned->strides[d];
    }
  }
}

template <typename T>
void addRows(std::byte* to, const std::byte* from, int64_t count) {
  auto* sums = reinterpret_cast<T*>(to);
  std::transform(sums, sums + count, reinterpret_cast<const T*>(from), sums, std::plus());
}

class ContractionRoutine final : public Routine {
 public:
  ContractionRoutine(KernelCache& cache, const Graph& graph, const weft::Step& step)
      : shape_(Contraction::of(graph, step.call)),
        left_node_(graph.operands(step.call)[0]),
        right_node_(graph.operands(step.call)[1]),
        result_node_(step.call + 1),
        element_bytes_(byteSize(graph[step.call].type)),
        right_value_bytes_(graph.byteCount(right_node_)),
        multiplier_(cache, graph[step.call].type, graph[right_node_].type, columns_),
        left_(shape_, element_bytes_, multiplier_.blockDepth()) {
    if (step.hasKernel()) epilogue_.emplace(cache, step.group);
    for (const Ints& list : {shape_.right.sizes, shape_.right.strides,
                             Ints{shape_.right.offset, shape_.depth_rank, multiplier_.width(),
                                  byteSize(graph[right_node_].type)}}) {
      appendToKey(packed_key_, list);
    }
    chooseBlocks();
    chooseParts();
  }

  void compute(Threads& threads, const Bindings& bindings) const override {
    const Grid grid = gridFor(threads.threadCount());
    const Memory packed = packedRight(threads, bindings);
    const int64_t result_bytes = shape_.batch() * rows_ * columns_ * element_bytes_;
    const Memory partials =
        parts_ > 1 ? HostPool::instance().allocate((parts_ - 1) * result_bytes) : nullptr;
    const auto resultOfPart = [&](int64_t part) {
      return part == 0 ? bindings.addresses[result_node_]
                       : partials.get() + ((part - 1) * result_bytes);
    };

    const int64_t blocks = shape_.batch() * grid.rows * grid.columns;
    inTasks(threads, blocks * parts_, products(), [&](int64_t number) {
      const Block block = blockOf(grid, number % blocks);
      multiply(bindings, block, number / blocks, packed.get(), resultOfPart(number / blocks));
      if (parts_ == 1) finish(bindings, block);
    });
    if (parts_ == 1) return;
    const auto add = element_bytes_ == sizeof(float) ? addRows<float> : addRows<double>;
    inTasks(threads, blocks, 4 * parts_ * result_bytes, [&](int64_t number) {
      const Block block = blockOf(grid, number);
      for (int64_t row = 0; row < block.rows.count; ++row) {
        for (int64_t part = 1; part < parts_; ++part) {
          add(viewOf(resultOfPart(0), block).from(row).data,
              viewOf(resultOfPart(part), block).from(row).data, block.columns.count);
        }
      }
      finish(bindings, block);
    });
  }

 private:
  struct Grid {
    int64_t rows = 1;
    int64_t columns = 1;
  };
  struct Block {
    int64_t batch;
    Interval rows;
    Interval columns;
  };

  void chooseBlocks() {
    const int64_t depth = std::max(left_.deepestBlock(), multiplier_.blockDepth() / 2);
    const int64_t fitting = Multiplier::blockBytes() / (depth * element_bytes_);
    widest_ = {fitting / kTileRows * kTileRows, roundUp(fitting, multiplier_.width())};
    // A block of a filter's depth is spread over all of the filter.
    const bool is_interleaved = !std::ranges::is_sorted(right_depth_.memoryOrder());
    const int64_t affordable =
        std::clamp(2 * right_value_bytes_, kAlwaysSharedBytes, kMaxSharedBytes);
    shares_right_ = is_interleaved || (rows_ > 2 * widest_.rows && packedBytes() <= affordable);
    // What a block packs for itself should be used for longer, even from the third cache.
    if (left_.isScattered()) widest_.columns *= shares_right_ ? 10 : 2;
    if (!shares_right_) widest_.rows *= 2;
  }

  void chooseParts() {
    const int64_t blocks =
        shape_.batch() * ceilDiv(rows_, widest_.rows) * ceilDiv(columns_, widest_.columns);
    // Adding the parts up must stay cheap beside making them.
    if (depth_ <= 2 * std::max(rows_, columns_)) return;
    const int64_t most =
        std::min(left_.blockCount() / kMinBlocksInPart, ceilDiv(kEnoughBlocks, blocks));
    while (2 * parts_ <= most) parts_ *= 2;
  }

  /// Few rows cost as much as many, since the time then goes to reading the right factor.
  int64_t products() const {
    return shape_.batch() * std::max(rows_, 2 * kTileRows) *
           roundUp(columns_, multiplier_.width()) * depth_;
  }

  /// Cuts the result so that blocks fit the cache, and then further until the threads are level.
  Grid gridFor(int64_t threads) const {
    Grid grid{ceilDiv(rows_, widest_.rows), ceilDiv(columns_, widest_.columns)};
    const int64_t wanted =
        std::min(threads == 1 ? 1 : threads * kTasksPerThread, tasksFor(products(), kTaskProducts));
    while (true) {
      const int64_t tasks = shape_.batch() * parts_ * grid.rows * grid.columns;
      const int64_t height = rows_ / grid.rows;
      const int64_t width = columns_ / grid.columns;
      const bool is_level = tasks % threads == 0 || tasks > 4 * threads * kTasksPerThread;
      const bool is_small = height * width <= kSmallBlock;
      if (wanted <= 1 || (is_level && (tasks >= wanted || is_small))) return grid;
      const bool can_cut_rows = height >= 2 * kTileRows;
      // Each cut of the columns would pack a scattered left factor once more.
      const bool prefers_rows =
          left_.isScattered() && shares_right_ ? height >= 6 * kTileRows : height > 2 * width;
      if (grid.columns < ceilDiv(columns_, multiplier_.width()) &&
          !(can_cut_rows && prefers_rows)) {
        ++grid.columns;
      } else if (can_cut_rows) {
        ++grid.rows;
      } else {
        return grid;
      }
    }
  }

  /// A thread's neighbouring blocks share the larger factor.
  Block blockOf(const Grid& grid, int64_t number) const {
    const int64_t cell = number % (grid.rows * grid.columns);
    const bool by_rows = rows_ > columns_;
    return {number / (grid.rows * grid.columns),
            shareOf(rows_, by_rows ? cell / grid.columns : cell % grid.rows, grid.rows, kTileRows),
            shareOf(columns_, by_rows ? cell % grid.columns : cell / grid.rows, grid.columns,
                    multiplier_.width())};
  }

  MatrixView viewOf(std::byte* result, const Block& block) const {
    const int64_t batch_stride = columns_ * (shape_.batch_follows_rows ? 1 : rows_);
    return MatrixView{result + (block.batch * batch_stride * element_bytes_),
                      result_row_stride_ * element_bytes_, element_bytes_}
        .from(block.rows.first, block.columns.first);
  }

  const std::byte* rightOf(const Bindings& bindings, int64_t batch) const {
    return bindings.addresses[right_node_] +
           ((shape_.right.offset + (batch * shape_.right.strides[0])) *
            multiplier_.panelsAt(nullptr, 0).element_bytes);
  }

  int64_t packedBytes() const {
    return shape_.batch() * multiplier_.panelsAt(nullptr, depth_).bytesFor(columns_);
  }

  /// The whole right factor in panels, or null if each task should pack its own.
  Memory packedRight(Threads& threads, const Bindings& bindings) const {
    const int64_t bytes = packedBytes();
    const auto fill = [&](std::byte* memory) { packAll(threads, bindings, memory); };
    if (bindings.packed_forms != nullptr) {
      if (Memory kept = bindings.packed_forms->find(packed_key_, bytes, right_value_bytes_, fill)) {
        return kept;
      }
    }
    if (!shares_right_) return nullptr;
    Memory memory = HostPool::instance().allocate(bytes);
    fill(memory.get());
    return memory;
  }

  void packAll(Threads& threads, const Bindings& bindings, std::byte* memory) const {
    // Going along the depth in the source's order reads each of its cache lines once.
    Layout source = right_depth_;
    Layout target = Layout::rowMajor(source.sizes);
    makeRising(source, target);
    const Ints order = source.memoryOrder();
    Ints steps;
    Ints places;
    listOffsets(source.permuted(order).coalesced(), {0, depth_}, steps);
    listOffsets(target.permuted(order).coalesced(), {0, depth_}, places);

    const Panels panels = multiplier_.panelsAt(memory, depth_);
    const int64_t strips = ceilDiv(columns_, 4 * panels.width);
    inTasks(threads, shape_.batch() * strips, 8 * shape_.batch() * columns_ * depth_,
            [&](int64_t number) {
              const int64_t batch = number / strips;
              const Interval columns = shareOf(columns_, number % strips, strips, panels.width);
              Ints lines;
              listOffsets(right_columns_, columns, lines);
              pack(panels.from((batch * roundUp(columns_, panels.width)) + columns.first),
                   rightOf(bindings, batch), lines, steps, places);
            });
  }

  void multiply(const Bindings& bindings, const Block& block, int64_t part, std::byte* packed,
                std::byte* result) const {
    const bool packs_left =
        left_.isScattered() && block.columns.count >= kPanelsToRepayPacking * multiplier_.width();
    const int64_t left_bytes =
        packs_left
            ? roundUp(roundUp(block.rows.count, kTileRows) * left_.deepestBlock() * element_bytes_,
                      64)
            : 0;
    const int64_t right_bytes =
        packed != nullptr
            ? 0
            : multiplier_.panelsAt(nullptr, left_.deepestBlock()).bytesFor(block.columns.count);
    const Memory scratch = left_bytes + right_bytes > 0
                               ? HostPool::instance().allocate(left_bytes + right_bytes)
                               : nullptr;
    LeftFactor::Reader left(
        left_,
        bindings.addresses[left_node_] +
            ((shape_.left.offset + (block.batch * shape_.left.strides[0])) * element_bytes_),
        block.rows, packs_left ? scratch.get() : nullptr);

    Ints lines;
    Ints steps;
    if (packed == nullptr) listOffsets(right_columns_, block.columns, lines);
    const int64_t first_line =
        (block.batch * roundUp(columns_, multiplier_.width())) + block.columns.first;
    const Interval numbers = shareOf(left_.blockCount(), part, parts_);
    for (int64_t number = numbers.first; number < numbers.end(); ++number) {
      const DepthBlock depth = left_.block(number);
      Panels right;
      const std::byte* upcoming = nullptr;
      if (packed != nullptr) {
        const Panels all = multiplier_.panelsAt(packed, depth_);
        right = all.from(first_line, depth.steps.first);
        upcoming = number + 1 < numbers.end() ? all.from(first_line, depth.steps.end()).data
                                              : all.from(first_line + block.columns.count).data;
      } else {
        right = multiplier_.panelsAt(scratch.get() + left_bytes, depth.steps.count);
        listOffsets(right_depth_, depth.steps, steps);
        pack(right, rightOf(bindings, block.batch), lines, steps);
      }
      multiplier_.multiply(left.read(depth), right, block.columns.count, viewOf(result, block),
                           number > numbers.first, upcoming);
    }
  }

  void finish(const Bindings& bindings, Block block) const {
    if (!epilogue_) return;
    if (shape_.batch_follows_rows) {
      block.columns.first += block.batch * columns_;
    } else {
      block.rows.first += block.batch * rows_;
    }
    epilogue_->run(bindings.addresses, bindings.scalars, block.rows, block.columns);
  }

  Contraction shape_;
  int64_t rows_ = shape_.rows();
  int64_t columns_ = shape_.columns();
  int64_t depth_ = shape_.depth();
  int64_t result_row_stride_ = shape_.resultRowStride();
  Layout right_columns_ = shape_.linesOf(shape_.right).coalesced();
  Layout right_depth_ = shape_.depthOf(shape_.right).coalesced();
  NodeId left_node_;
  NodeId right_node_;
  NodeId result_node_;
  int64_t element_bytes_;
  int64_t right_value_bytes_;
  Multiplier multiplier_;
  LeftFactor left_;
  std::optional<BlockKernel> epilogue_;
  std::string packed_key_;
  /// Whether the right factor is packed before the tasks start, even if it is not kept.
  bool shares_right_ = false;
  /// The largest block, in elements.
  Grid widest_;
  /// How many tasks share the depth of one block.
  int64_t parts_ = 1;
};

}  // namespace

std::unique_ptr<Routine> planContraction(KernelCache& cache, const Graph& graph, const Step& step) {
  return std::make_unique<ContractionRoutine>(cache, graph, step);
}

}  // namespace weft::cpu
