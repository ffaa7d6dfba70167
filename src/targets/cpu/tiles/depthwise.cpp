// A depthwise convolution multiplies so little that listing each window's runs, and going over the
// sums a second time, would take most of its time. So a tile slides along each line of the image.

#include <numeric>

#include "runtime/memory/scratch.h"
#include "targets/cpu/tiles/block_kernel.h"
#include "targets/cpu/tiles/kept_factor.h"

namespace weft::cpu {
namespace {

constexpr int64_t kMinPositions = 4;
constexpr int64_t kMinLanes = 4;
/// What a task takes of a line, at most. Its sums then stay in the cache for a separate epilogue.
constexpr int64_t kMaxChannels = 1024;
constexpr int64_t kMaxSums = 32768;
/// Of each, in a product's multiplications.
constexpr int64_t kCostOfProduct = 2;

static_assert(kMaxChannels * sizeof(double) <= kZeros.size());

/// The left factor, as lines of windows. A *run* is one row of a window's taps.
struct Windows {
  Layout lines;
  Layout runs;
  int64_t positions;
  int64_t element_stride;
  /// The elements of a line that are in memory, counted from the first window's first.
  Interval elements;
  /// Of the dimensions that `lines` and `runs` have.
  std::vector<Margin> margins;
  Sliding sliding;
};

std::optional<Windows> windowsOf(const Contraction& shape, DType sum) {
  const Layout rows = shape.linesOf(shape.left);
  const Layout depth = shape.depthOf(shape.left);
  if (!shape.hasBatchInLanes() || shape.columns() != 1 || rows.rank() < 1 || depth.rank() < 2 ||
      depth.sizes.back() != 1 || !isFloat(sum)) {
    return std::nullopt;
  }
  const auto along = static_cast<int64_t>(rows.rank()) - 1;
  const auto tap = static_cast<int64_t>(depth.rank()) - 2;
  const int64_t stride = depth.strides[tap];
  if (stride <= 0 || rows.strides[along] % stride != 0) return std::nullopt;
  const Sliding sliding{depth.sizes[tap], rows.strides[along] / stride,
                        std::gcd(shape.batch(), Processor::host().vectorBytes() / byteSize(sum))};
  Windows windows{rows.dimensions(0, along),
                  depth.dimensions(0, tap),
                  rows.sizes[along],
                  stride,
                  {0, ((rows.sizes[along] - 1) * sliding.step) + sliding.taps},
                  {},
                  sliding};
  for (const Margin& margin : shape.margins) {
    if (margin.row_dim < along && margin.depth_dim < tap) {
      windows.margins.push_back(margin);
    } else if (margin.row_dim == along && margin.depth_dim == tap && margin.step == sliding.step &&
               margin.dilation == 1) {
      windows.elements = {-margin.start, margin.size};
    } else {
      return std::nullopt;
    }
  }
  const bool suits =
      sliding.step >= 1 && sliding.step <= std::min(Sliding::kMaxStep, sliding.taps) &&
      sliding.taps <= Sliding::kMaxTaps && sliding.lanes >= kMinLanes &&
      windows.positions >= kMinPositions && product(windows.runs.sizes) <= Sliding::kMaxRuns;
  return suits ? std::optional(std::move(windows)) : std::nullopt;
}

class DepthwiseRoutine final : public Routine {
 public:
  DepthwiseRoutine(KernelCache& cache, const Graph& graph, const ScheduledStep& step,
                   Contraction shape, Windows windows)
      : windows_(std::move(windows)),
        channels_(shape.batch()),
        products_(kCostOfProduct * channels_ * shape.rows() * shape.depth()),
        left_offset_(shape.left.offset),
        sum_bytes_(byteSize(graph[step.call].type)) {
    const NodeSpan operands = graph.operands(step.call);
    Tile tile{.left_type = graph[operands[0]].type,
              .right_type = graph[operands[1]].type,
              .spread = Spread(),
              .sliding = windows_.sliding};
    left_bytes_ = byteSize(tile.left_type);
    if (step.hasKernel()) {
      LoopNest nest = buildBlockNest(step.group);
      tile.epilogue = TileEpilogue::of(nest, step.call + 1, Sliding::kPositions);
      if (tile.epilogue) {
        arguments_ = std::move(nest.arguments);
      } else {
        epilogue_.emplace(cache, std::move(nest));
      }
    }
    code_ = requestCode(cache, tile);

    shape.foldBatchIntoColumns();
    const Panels panels{nullptr, windows_.sliding.lanes, shape.depth(),
                        8 * byteSize(tile.right_type)};
    right_ = std::make_shared<RightFactor>(graph, step.call, shape, tile, panels);
    if (std::optional<Origin> origin = Origin::of(graph, step.call))
      kept_.emplace(right_, std::move(*origin), graph, step.call);
    listOffsets(windows_.runs, {0, product(windows_.runs.sizes)}, run_offsets_);
    for (const Margin& margin : windows_.margins) {
      Layout taps{windows_.runs.sizes, Ints(windows_.runs.rank()), margin.start};
      taps.strides[margin.depth_dim] = margin.dilation;
      listOffsets(taps, {0, std::ssize(run_offsets_)}, run_taps_.emplace_back());
    }
    work = workOfProducts(products_);
  }

  bool keepsOperands() const override { return kept_.has_value(); }

  bool claimPackedOperands(Run& run) const override { return kept_ && kept_->claim(run); }

  void compute(Team& team, const Bindings& bindings) const override {
    Memory packed = kept_ ? kept_->packed(team, bindings) : nullptr;
    if (!packed) packed = right_->packWhole(team, bindings, false);
    const Panels panels = right_->inWhole(packed.get(), 0).panels;
    const Ints arguments = arguments_.bound(bindings.addresses, bindings.scalars);

    // Lines are cut only if they are large, or too few.
    const int64_t lines = product(windows_.lines.sizes);
    const int64_t wanted = ceilDiv(team.tasksFor(work.value_or(0)), lines);
    const int64_t strips = ceilDiv(channels_, kMaxChannels);
    const int64_t pieces =
        std::min(ceilDiv(windows_.positions, Sliding::kPositions),
                 std::max(ceilDiv(wanted, strips),
                          ceilDiv(windows_.positions * channels_, strips * kMaxSums)));
    inTasks(team, lines * pieces * strips, products_, [&](int64_t number) {
      const int64_t cut = number % (pieces * strips);
      convolve(bindings, panels, arguments, number / (pieces * strips),
               shareOf(windows_.positions, cut / strips, pieces, Sliding::kPositions),
               shareOf(channels_, cut % strips, strips, windows_.sliding.lanes));
    });
  }

 private:
  using Lines = std::array<const std::byte*, Sliding::kMaxRuns>;

  /// What each run of a line's windows goes along. It is null in a margin.
  void findRuns(const std::byte* data, int64_t line, Lines& runs) const {
    const Layout& lines = windows_.lines;
    int64_t offset = 0;
    uint64_t missing = 0;
    for (auto d = static_cast<int64_t>(lines.rank()); d-- > 0; line /= lines.sizes[d]) {
      const int64_t position = line % lines.sizes[d];
      offset += position * lines.strides[d];
      for (size_t m = 0; m < run_taps_.size(); ++m) {
        const Margin& margin = windows_.margins[m];
        for (size_t run = 0; margin.row_dim == d && run < run_offsets_.size(); ++run) {
          const int64_t at = (position * margin.step) + run_taps_[m][run];
          missing |= static_cast<uint64_t>(at < 0 || at >= margin.size) << run;
        }
      }
    }
    for (size_t run = 0; run < run_offsets_.size(); ++run)
      runs[run] =
          (missing >> run) % 2 == 1 ? nullptr : data + ((offset + run_offsets_[run]) * left_bytes_);
  }

  void convolve(const Bindings& bindings, const Panels& panels, const Ints& arguments, int64_t line,
                Interval positions, Interval channels) const {
    Lines runs;
    findRuns(bindings.operand(0) + ((left_offset_ + channels.first) * left_bytes_), line, runs);
    SlidingWork job{.lines = runs.data(),
                    .runs = std::ssize(run_offsets_),
                    .element_stride = windows_.element_stride * left_bytes_,
                    .first_element = windows_.elements.first,
                    .end_element = windows_.elements.end(),
                    .zeros = kZeros.data(),
                    .first_position = positions.first,
                    .end_position = positions.end(),
                    .line_row = line * windows_.positions,
                    .first_channel = channels.first,
                    .channels = channels.count,
                    .panels = panels.from(channels.first).data,
                    .result = !arguments.empty() && arePassingSums() ? nullptr : bindings.result,
                    .result_stride = channels_ * sum_bytes_,
                    .epilogue = arguments.data()};
    if (!epilogue_) return code_->as<SlidingFunction>()(&job);

    const Interval rows{job.line_row + positions.first, positions.count};
    Memory room;
    if (job.result == nullptr) {
      job.result_stride = channels.count * sum_bytes_;
      room = allocateScratch(rows.count * job.result_stride);
    }
    const int64_t corner = (rows.first * job.result_stride) + (channels.first * sum_bytes_);
    if (room) job.result = room.get() - corner;
    code_->as<SlidingFunction>()(&job);
    const std::array place{BlockKernel::Place{call + 1, job.result + corner, job.result_stride}};
    epilogue_->run(bindings.addresses, bindings.scalars, rows, channels, place);
  }

  Windows windows_;
  int64_t channels_;
  int64_t products_;
  int64_t left_offset_;
  int64_t sum_bytes_;
  int64_t left_bytes_;
  Ints run_offsets_;
  /// For each margin and each run: where its tap is, in the first window.
  std::vector<Ints> run_taps_;
  KernelCache::Code code_;
  std::shared_ptr<const RightFactor> right_;
  std::optional<KeptFactor> kept_;
  /// Of an epilogue that is in the tile; or else one that is not.
  Arguments arguments_;
  std::optional<BlockKernel> epilogue_;
};

}  // namespace

std::unique_ptr<Routine> planDepthwise(KernelCache& cache, const Graph& graph,
                                       const ScheduledStep& step) {
  Contraction shape = Contraction::of(graph, step.call);
  std::optional<Windows> windows = windowsOf(shape, graph[step.call].type);
  if (!windows) return nullptr;
  return std::make_unique<DepthwiseRoutine>(cache, graph, step, std::move(shape),
                                            std::move(*windows));
}

}  // namespace weft::cpu
