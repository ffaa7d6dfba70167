// A task takes a block of the result through the depth, one cache-sized step at a time, and then
// runs the epilogue on it. The left factor is read in place where it can be. The right one is
// packed: once and for all if it is a weight that stays, and otherwise by each task as it goes.

#include <cmath>
#include <cstring>

#include "passes/placement.h"
#include "targets/cpu/tiles/block_kernel.h"
#include "targets/cpu/tiles/blocking.h"
#include "targets/cpu/tiles/kept_factor.h"

namespace weft::cpu {
namespace {

/// Packing the left factor pays only if this many panels then use it.
constexpr int64_t kPanelsToRepayPacking = 3;
/// What memory delivers while a request is under way, several times over.
constexpr int64_t kBytesAhead = 8192;
/// A tile takes in the epilogue only if that is a good part of the work.
constexpr int64_t kMaxFinishingSteps = 256;
/// With so many channels, a block of the depth has few taps, and the image is usually small.
constexpr int64_t kMinSkippedRun = 128;

/// Products that lie in the lanes become one, with all their columns.
Contraction shapeOf(const Graph& graph, NodeId call) {
  Contraction shape = Contraction::of(graph, call);
  if (shape.hasBatchInLanes()) shape.foldBatchIntoColumns();
  return shape;
}

Tile tileOf(const Graph& graph, NodeId call, const std::optional<LoopNest>& epilogue) {
  const Contraction shape = Contraction::of(graph, call);
  const NodeSpan operands = graph.operands(call);
  Tile tile{graph[operands[0]].type, graph[operands[1]].type};
  if (shape.hasBatchInLanes()) tile.spread = {shape.columns(), shape.left.strides[0]};
  if (epilogue && !shape.coding && !tile.spread && shape.batch() == 1 &&
      shape.rows() > kTinyExtent && shape.depth() <= kMaxFinishingSteps * tile.dot().group) {
    tile.epilogue = TileEpilogue::of(*epilogue, call + 1, 4 * kTileRows);
  }
  tile.skips_rows = !shape.margins.empty() && !tile.spread && graph[call].type == DType::F32 &&
                    shape.left.sizes.back() >= kMinSkippedRun;
  tile.pairs_panels = Processor::host().streamsInPairs() && shape.rows() <= kDecodingRows &&
                      shape.batch() == 1 && shape.margins.empty() &&
                      (!shape.coding || shape.coding->adjustments.empty());
  if (!shape.coding) return tile;
  tile.right_type = shape.coding->weights;
  Decoding& decoding = tile.decoding.emplace(Decoding{shape.coding->codes});
  for (const auto& [op, layout, rounding] : shape.coding->adjustments)
    decoding.adjustments.push_back(
        {op, graph[operands[2 + decoding.adjustments.size()]].type, rounding});
  return tile;
}

template <typename T>
void addRows(std::byte* to, const std::byte* from, int64_t count) {
  auto* sums = reinterpret_cast<T*>(to);
  const auto* terms = reinterpret_cast<const T*>(from);
  // In pieces of a fixed length, so that the compiler uses vectors.
  constexpr int64_t kChunk = 8;
  for (; count >= kChunk; count -= kChunk, sums += kChunk, terms += kChunk) {
    std::array<T, kChunk> chunk;
    for (int64_t i = 0; i < kChunk; ++i) chunk[i] = sums[i] + terms[i];
    std::ranges::copy(chunk, sums);
  }
  std::transform(sums, sums + count, terms, sums, std::plus());
}

class ContractionRoutine final : public Routine {
 public:
  ContractionRoutine(KernelCache& cache, const Graph& graph, const ScheduledStep& step,
                     std::optional<LoopNest> epilogue)
      : shape_(shapeOf(graph, step.call)),
        sum_bytes_(byteSize(graph[step.call].type)),
        multiplier_(cache, tileOf(graph, step.call, epilogue), rows_, columns_, shape_.batch() > 1),
        left_(shape_, multiplier_),
        right_(std::make_shared<RightFactor>(graph, step.call, shape_, multiplier_.tile(),
                                             multiplier_.panelsAt(nullptr, shape_.depth()))),
        blocking_(shape_, multiplier_, left_, *right_,
                  graph.byteCount(graph.operands(step.call)[1])) {
    if (std::optional<Origin> origin = Origin::of(graph, step.call))
      kept_.emplace(right_, std::move(*origin), graph, step.call);
    if (multiplier_.tile().epilogue) {
      arguments_ = std::move(epilogue->arguments);
    } else if (epilogue) {
      epilogue_.emplace(cache, std::move(*epilogue));
    }
    work = workOfProducts(blocking_.products());
  }

  bool keepsOperands() const override { return kept_.has_value(); }

  bool claimPackedOperands(Run& run) const override { return kept_ && kept_->claim(run); }

  void compute(Team& team, const Bindings& bindings) const override {
    const Memory packed = packedRight(team, bindings);
    Factors factors{bindings, packed.get(), rowStarts(team, bindings),
                    arguments_.bound(bindings.addresses, bindings.scalars)};
    if (packed && blocking_.streams()) factors.pieces = piecesOf(factors);
    const Blocking::Grid grid = blocking_.gridFor(team, packed != nullptr);
    if (blocking_.parts() > 1) {
      computeInParts(team, factors, grid);
      return;
    }
    inTasks(team, blocking_.blockCount(grid), blocking_.products(), [&](int64_t number) {
      const Block block = blocking_.blockOf(grid, number);
      if (bindings.result != nullptr) {
        multiply(factors, block, block.columns.count, 0, viewOf(bindings.result, block));
        finish(bindings, block, viewOf(bindings.result, block));
        return;
      }
      // With room for whole panels; but a single column is compiled to be contiguous.
      const int64_t width = row_stride_ == 1 ? 1 : multiplier_.roomFor(block.columns.count);
      const Memory room = allocateScratch(block.rows.count * width * sum_bytes_);
      const MatrixView sums{room.get(), width * sum_bytes_, sum_bytes_};
      multiply(factors, block, width, 0, sums);
      finish(bindings, block, sums);
    });
  }

 private:
  /// A block of the depth, for all columns.
  struct Piece {
    LeftBlock left;
    RightBlock right;
    /// How many bytes on its panel is fetched. Several tiles share the fetching of the next piece.
    int64_t reach = 0;
  };

  /// What the tasks of one run share.
  struct Factors {
    const Bindings& bindings;
    /// The whole right factor, or null if each task packs its own.
    const std::byte* packed;
    std::vector<int32_t> row_starts;
    /// Of an epilogue that is in the tile.
    Ints arguments;
    /// If it streams.
    std::vector<Piece> pieces;
  };

  Memory packedRight(Team& team, const Bindings& bindings) const {
    Memory kept = kept_ ? kept_->packed(team, bindings) : nullptr;
    return kept || !blocking_.sharesRight(team) ? kept : right_->packWhole(team, bindings, false);
  }

  LeftFactor::Reader leftOf(const Bindings& bindings, const Block& block) const {
    const std::optional<Spread>& spread = multiplier_.tile().spread;
    const int64_t offset = shape_.left.offset + (block.batch * shape_.left.strides[0]) +
                           (spread ? block.columns.first / spread->columns * spread->stride : 0);
    return {left_, bindings.operand(0) + (offset * byteSize(multiplier_.tile().left_type)),
            block.rows, packsLeft(block)};
  }

  bool packsLeft(const Block& block) const {
    return left_.needsPacking() ||
           (left_.isScattered() &&
            block.columns.count >= kPanelsToRepayPacking * multiplier_.width());
  }

  std::vector<int32_t> rowStarts(Team& team, const Bindings& bindings) const {
    if (!multiplier_.dot().biases_right) return {};
    constexpr int64_t kRowsInTask = 8 * kTileRows;
    std::vector<int32_t> starts(shape_.batch() * rows_);
    const int64_t strips = ceilDiv(rows_, kRowsInTask);
    inTasks(team, shape_.batch() * strips, 8 * std::ssize(starts) * shape_.depth(),
            [&](int64_t number) {
              const Block block{number / strips, shareOf(rows_, number % strips, strips), {0, 1}};
              LeftFactor::Reader left = leftOf(bindings, block);
              for (int64_t depth = 0; depth < left_.blockCount(); ++depth) {
                Multiplier::addToRowStarts(left.read(left_.block(depth)),
                                           &starts[(block.batch * rows_) + block.rows.first]);
              }
            });
    return starts;
  }

  void computeInParts(Team& team, const Factors& factors, const Blocking::Grid& grid) const {
    const int64_t parts = blocking_.parts();
    const int64_t blocks = blocking_.blockCount(grid);
    const int64_t bytes = shape_.batch() * rows_ * columns_ * sum_bytes_;
    std::byte* const result = factors.bindings.result;
    const Memory partials =
        HostPool::instance().allocate((result == nullptr ? parts : parts - 1) * bytes);
    const auto sumsOf = [&](int64_t part, const Block& block) {
      const int64_t place = part == 0 ? parts - 1 : part - 1;
      return viewOf(part == 0 && result != nullptr ? result : partials.get() + (place * bytes),
                    block);
    };
    inTasks(team, blocks * parts, blocking_.products(), [&](int64_t number) {
      const Block block = blocking_.blockOf(grid, number % blocks);
      multiply(factors, block, block.columns.count, number / blocks,
               sumsOf(number / blocks, block));
    });
    const DType type = multiplier_.dot().sum();
    const auto add = type == DType::F32   ? addRows<float>
                     : type == DType::F64 ? addRows<double>
                                          : addRows<uint32_t>;
    inTasks(team, blocks, 4 * (parts + 4) * bytes, [&](int64_t number) {
      const Block block = blocking_.blockOf(grid, number);
      for (int64_t row = 0; row < block.rows.count; ++row) {
        for (int64_t part = 1; part < parts; ++part)
          add(sumsOf(0, block).from(row).data, sumsOf(part, block).from(row).data,
              block.columns.count);
      }
      finish(factors.bindings, block, sumsOf(0, block));
    });
  }

  MatrixView viewOf(std::byte* result, const Block& block) const {
    const int64_t batch_stride = columns_ * (shape_.batch_follows_rows ? 1 : rows_);
    return MatrixView{result + (block.batch * batch_stride * sum_bytes_), row_stride_ * sum_bytes_,
                      sum_bytes_}
        .from(block.rows.first, block.columns.first);
  }

  /// `columns` are the block's, or more if `sums` has room for them.
  void multiply(const Factors& factors, const Block& block, int64_t columns, int64_t part,
                const MatrixView& sums) const {
    goAlongDepth(factors, block, columns, part, sums, left_.skipsRows());
    if (!left_.skipsRows()) return;
    // A margin's zero times a weight that is not finite is NaN. The first row meets every weight.
    const std::span first(reinterpret_cast<const float*>(sums.data), block.columns.count);
    if (!std::ranges::all_of(first, [](float sum) { return std::isfinite(sum); }))
      goAlongDepth(factors, block, columns, part, sums, /*skips_rows=*/false);
  }

  void goAlongDepth(const Factors& factors, const Block& block, int64_t columns, int64_t part,
                    const MatrixView& sums, bool skips_rows) const {
    const Bindings& bindings = factors.bindings;
    const Interval numbers = shareOf(left_.blockCount(), part, blocking_.parts());
    if (!factors.pieces.empty()) {
      stream(factors, std::span(factors.pieces).subspan(numbers.first, numbers.count),
             {block.columns.first, columns}, sums);
      return;
    }
    LeftFactor::Reader reader = leftOf(bindings, block);
    const auto readLeft = [&](const DepthBlock& depth) -> const LeftBlock& {
      LeftBlock& left = reader.read(depth, skips_rows);
      if (!factors.row_starts.empty())
        left.row_starts = &factors.row_starts[(block.batch * rows_) + block.rows.first];
      if (multiplier_.tile().spread) {
        const int64_t reach =
            roundUp(columns, multiplier_.width()) * byteSize(multiplier_.tile().left_type);
        const int64_t bytes = bindings.run.graph().byteCount(bindings.operands[0]);
        reader.keepWithin(std::span(bindings.operand(0), bytes), reach);
      }
      return left;
    };

    for (int64_t row = 0; skips_rows && row < block.rows.count; ++row)
      std::memset(sums.from(row).data, 0, columns * sum_bytes_);
    const auto finishOf = [&](int64_t number) {
      return finishAt(factors, block.rows.first, block.columns.first, number + 1 == numbers.end());
    };

    if (factors.packed == nullptr) {
      RightFactor::Reader right(*right_, bindings, block.batch, block.columns,
                                left_.deepestBlock());
      for (int64_t number = numbers.first; number < numbers.end(); ++number) {
        const DepthBlock depth = left_.block(number);
        multiplier_.multiply(readLeft(depth), right.read(depth), {0, columns}, sums,
                             skips_rows || number > numbers.first, {}, finishOf(number));
      }
      return;
    }

    const RightBlock right = right_->inWhole(factors.packed, block.batch);
    const std::span wanted = wantedAfter(bindings, block);
    for (int64_t number = numbers.first; number < numbers.end(); ++number) {
      const DepthBlock depth = left_.block(number);
      const Panels next = number + 1 < numbers.end()
                              ? right.panels.from(block.columns.first, depth.elements.end())
                              : right.panels.from(block.columns.end());
      const Interval share = shareOf(std::ssize(wanted), number - numbers.first, numbers.count);
      const Lookahead ahead{wanted.empty() ? next.data : nullptr,
                            wanted.subspan(share.first, share.count)};
      multiplier_.multiply(
          readLeft(depth), right.from(block.columns.first, depth.elements.first, depth.runs.first),
          {0, columns}, sums, skips_rows || number > numbers.first, ahead, finishOf(number));
    }
  }

  Finish finishAt(const Factors& factors, int64_t row, int64_t column, bool is_last) const {
    return {factors.arguments.data(), row, column, is_last,
            factors.arguments.empty() || !arePassingSums()};
  }

  /// If the right factor is in the cache already: the more of what the epilogue will go through,
  /// and the next block's rows of the left factor.
  std::span<const std::byte> wantedAfter(const Bindings& bindings, const Block& block) const {
    if (!blocking_.hasSmallRight() || block.rows.first == 0 || block.columns.count < row_stride_)
      return {};
    const std::span own = epilogue_
                              ? epilogue_->rowsInMemory(bindings.addresses, call + 1, block.rows)
                              : std::span<const std::byte>();
    const int64_t row_bytes = left_.contiguousRowBytes();
    const int64_t next_bytes = std::min(block.rows.count, rows_ - block.rows.end()) * row_bytes;
    if (std::ssize(own) >= next_bytes) return own;
    const int64_t start = shape_.left.offset * byteSize(multiplier_.tile().left_type);
    return std::span(bindings.operand(0) + start + (block.rows.end() * row_bytes), next_bytes);
  }

  /// With few rows, all tasks have all of them, and so the same blocks of the left factor.
  std::vector<Piece> piecesOf(const Factors& factors) const {
    LeftFactor::Reader reader = leftOf(factors.bindings, {0, {0, rows_}, {0, 1}});
    const RightBlock right = right_->inWhole(factors.packed, 0);
    std::vector<Piece> pieces;
    pieces.reserve(left_.blockCount());
    for (int64_t number = 0; number < left_.blockCount(); ++number) {
      const DepthBlock depth = left_.block(number);
      Piece& piece = pieces.emplace_back(reader.read(depth),
                                         right.from(0, depth.elements.first, depth.runs.first));
      if (!factors.row_starts.empty()) piece.left.row_starts = factors.row_starts.data();
      piece.reach = rows_ > kTileRows ? right.panels.bytesAlong(depth.elements.count) : kBytesAhead;
    }
    return pieces;
  }

  /// Reads each panel from end to end, which is the order of memory.
  void stream(const Factors& factors, std::span<const Piece> pieces, Interval columns,
              MatrixView sums) const {
    const int64_t width = multiplier_.tileColumns();
    for (int64_t first = columns.first; first < columns.end();
         first += width, sums = sums.from(0, width)) {
      const int64_t offset = pieces[0].right.panels.bytesFor(first);
      for (const auto& [left, right, reach] : pieces) {
        multiplier_.multiply(left, right, {first, std::min(width, columns.end() - first)}, sums,
                             &left != &pieces[0].left, {right.panels.data + offset + reach},
                             finishAt(factors, 0, first, &left == &pieces.back().left));
      }
    }
  }

  void finish(const Bindings& bindings, Block block, const MatrixView& sums) const {
    if (!epilogue_) return;
    if (shape_.batch_follows_rows) {
      block.columns.first += block.batch * columns_;
    } else {
      block.rows.first += block.batch * rows_;
    }
    const std::array place{BlockKernel::Place{call + 1, sums.data, sums.row_stride}};
    epilogue_->run(bindings.addresses, bindings.scalars, block.rows, block.columns, place);
  }

  Contraction shape_;
  int64_t rows_ = shape_.rows();
  int64_t columns_ = shape_.columns();
  int64_t row_stride_ = shape_.resultRowStride();
  int64_t sum_bytes_;
  Multiplier multiplier_;
  LeftFactor left_;
  std::shared_ptr<const RightFactor> right_;
  Blocking blocking_;
  std::optional<KeptFactor> kept_;
  /// Of an epilogue that is in the tile; or else one that is not.
  Arguments arguments_;
  std::optional<BlockKernel> epilogue_;
};

}  // namespace

std::unique_ptr<Routine> planContraction(KernelCache& cache, const Graph& graph,
                                         const ScheduledStep& step) {
  if (std::unique_ptr<Routine> depthwise = planDepthwise(cache, graph, step)) return depthwise;
  return std::make_unique<ContractionRoutine>(
      cache, graph, step,
      step.hasKernel() ? std::optional(buildBlockNest(step.group)) : std::nullopt);
}

}  // namespace weft::cpu
