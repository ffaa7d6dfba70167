#include "targets/cpu/tiles/left_factor.h"

#include "runtime/memory/scratch.h"
#include "targets/cpu/tiles/matrix_unit.h"

namespace weft::cpu {
namespace {

constexpr int64_t kWordsInPiece = MatrixUnit::kSide;

/// A layout whose offsets are the coordinates along one dimension.
Layout coordinateAlong(const Ints& sizes, int64_t dim) {
  Layout layout{sizes, Ints(sizes.size())};
  layout.strides[dim] = 1;
  return layout;
}

}  // namespace

LeftFactor::LeftFactor(const Contraction& contraction, const Multiplier& multiplier)
    : element_bytes_(byteSize(multiplier.tile().left_type)),
      group_(multiplier.dot().group),
      keeps_runs_(contraction.coding.has_value()),
      is_spread_(multiplier.tile().spread.has_value()),
      skips_rows_(multiplier.tile().skips_rows),
      rows_(contraction.linesOf(contraction.left)),
      depth_(contraction.depthOf(contraction.left)) {
  const int64_t block_depth = multiplier.blockDepth();
  ensure(block_depth * element_bytes_ <= std::ssize(kZeros), "a run of zeros is too short");
  if (contraction.margins.empty() && !keeps_runs_) depth_ = depth_.coalesced();
  if (depth_.rank() > 0) {
    runs_ = depth_.dimensions(0, depth_.rank() - 1);
    run_length_ = depth_.sizes.back();
    step_ = depth_.strides.back();
  }
  needs_packing_ = group_ > 1 && (step_ != 1 || run_length_ % group_ != 0);
  ensure(!needs_packing_ || contraction.margins.empty(), "margins need whole words");
  if (needs_packing_ && !keeps_runs_) {
    runs_ = {};
    run_length_ = contraction.depth();
  }
  int64_t bits = 0;
  for (const Margin& margin : contraction.margins) {
    const int64_t taps = depth_.sizes[margin.depth_dim];
    edges_.push_back({margin, taps, bits, coordinateAlong(rows_.sizes, margin.row_dim),
                      coordinateAlong(runs_.sizes, margin.depth_dim)});
    bits += taps;
    ensure(step_ == 1 && bits <= kMaxMarginTaps, "margins need short windows over contiguous runs");
  }
  rows_ = rows_.coalesced();

  const int64_t runs = product(runs_.sizes);
  pieces_per_run_ = ceilDiv(run_length_, block_depth);
  blocks_ = pieces_per_run_ > 1 ? runs * pieces_per_run_ : ceilDiv(runs, block_depth / run_length_);
  deepest_ = pieces_per_run_ > 1
                 ? roundUp(ceilDiv(run_length_, pieces_per_run_), kWordsInPiece * group_)
                 : ceilDiv(runs, blocks_) * run_length_;
}

DepthBlock LeftFactor::block(int64_t number) const {
  if (pieces_per_run_ == 1) {
    const Interval runs = shareOf(product(runs_.sizes), number, blocks_);
    return {runs, {runs.first * run_length_, runs.count * run_length_}};
  }
  const int64_t run = number / pieces_per_run_;
  const Interval piece =
      shareOf(run_length_, number % pieces_per_run_, pieces_per_run_, kWordsInPiece * group_);
  return {{run, 1}, {(run * run_length_) + piece.first, piece.count}};
}

int64_t LeftFactor::contiguousRowBytes() const {
  const bool is_plain =
      rows_.rank() == 1 && depth_.isContiguous() && rows_.strides[0] == product(depth_.sizes);
  return is_plain && edges_.empty() ? rows_.strides[0] * element_bytes_ : 0;
}

bool LeftFactor::isScattered() const {
  constexpr int64_t kFarStep = 512;
  constexpr int64_t kShortRun = 6;
  return edges_.empty() && !is_spread_ &&
         (needs_packing_ || std::abs(step_) * element_bytes_ >= kFarStep ||
          (run_length_ < kShortRun && runs_.rank() > 0));
}

LeftFactor::Reader::Reader(const LeftFactor& factor, const std::byte* data, Interval rows,
                           bool packs)
    : factor_(factor), data_(data) {
  if (packs) {
    scratch_ = allocateScratch(roundUp(rows.count, kTileRows) * factor.element_bytes_ *
                               roundUp(factor.deepest_, factor.group_));
  }
  listOffsets(factor.rows_, rows, row_offsets_);
  if (!factor.edges_.empty()) missing_taps_.assign(rows.count, 0);
  for (const Edge& edge : factor_.edges_) {
    const Margin& margin = edge.margin;
    listOffsets(edge.position_of_row, rows, offsets_);
    for (int64_t row = 0; row < rows.count; ++row) {
      const int64_t start = margin.start + (offsets_[row] * margin.step);
      if (start >= 0 && start + ((edge.taps - 1) * margin.dilation) < margin.size) continue;
      for (int64_t tap = 0; tap < edge.taps; ++tap) {
        const int64_t at = start + (tap * margin.dilation);
        missing_taps_[row] |= static_cast<uint64_t>(at < 0 || at >= margin.size)
                              << (edge.first_bit + tap);
      }
    }
  }
}

void LeftFactor::Reader::findTaps(Interval runs) {
  taps_.assign(runs.count, 0);
  for (const Edge& edge : factor_.edges_) {
    listOffsets(edge.tap_of_run, runs, offsets_);
    for (int64_t run = 0; run < runs.count; ++run) {
      taps_[run] |= uint64_t{1} << (edge.first_bit + offsets_[run]);
    }
  }
}

void LeftFactor::Reader::findPresentRows(bool skips_rows) {
  places_.clear();
  present_offsets_.clear();
  for (int64_t row = 0; row < std::ssize(missing_taps_); ++row) {
    const auto is_missing = [&](uint64_t taps) { return (missing_taps_[row] & taps) != 0; };
    if (skips_rows && row > 0 && std::ranges::all_of(taps_, is_missing)) continue;
    places_.push_back(row);
    present_offsets_.push_back(row_offsets_[row]);
  }
  block_.places = places_.data();
}

void LeftFactor::Reader::keepWithin(std::span<const std::byte> value, int64_t reach) {
  reach += (block_.run_steps - 1) * block_.step;
  const std::byte* end = value.data() + value.size();
  const int64_t last = std::ranges::max(row_offsets_) + std::ranges::max(offsets_) +
                       factor_.run_length_ * factor_.step_;
  if ((last * factor_.element_bytes_) + reach <= end - data_) return;
  const std::span tail = value.last(std::min<size_t>(reach, value.size()));
  tail_ = HostPool::instance().allocateZeros(2 * reach);
  std::ranges::copy(tail, tail_.get());
  for (const std::byte*& start : block_.starts) {
    if (!std::less()(start, tail.data()) && std::less()(start, end))
      start = tail_.get() + (start - tail.data());
  }
}

LeftBlock& LeftFactor::Reader::read(const DepthBlock& block, bool skips_rows) {
  const int64_t group = factor_.group_;
  if (scratch_) {
    const Panels panels{scratch_.get(), kTileRows, roundUp(block.elements.count, group),
                        8 * factor_.element_bytes_, group};
    listOffsets(factor_.depth_, block.elements, offsets_);
    pack(panels, data_, row_offsets_, offsets_);
    block_.assign(panels, std::ssize(row_offsets_), factor_.keeps_runs_ ? block.runs.count : 1);
    return block_;
  }
  if (!factor_.edges_.empty()) findTaps(block.runs);
  listOffsets(factor_.runs_, block.runs, offsets_);
  const int64_t bytes = factor_.element_bytes_;
  const std::byte* first =
      data_ + (block.elements.first % factor_.run_length_ * factor_.step_ * bytes);
  if (factor_.skips_rows_) findPresentRows(skips_rows);
  const Ints& row_offsets = factor_.skips_rows_ ? present_offsets_ : row_offsets_;
  block_.assign(
      std::ssize(row_offsets), block.runs.count, block.elements.count / block.runs.count / group,
      factor_.step_ * bytes * group,
      [first, bytes, rows = row_offsets.data(), runs = offsets_.data()](int64_t row, int64_t run) {
        return first + (rows[row] * bytes) + (runs[run] * bytes);
      });
  if (missing_taps_.empty()) return block_;
  // A last tile repeats the last row.
  for (int64_t row = 0; row < roundUp(block_.rows, kTileRows); ++row) {
    const int64_t own = std::min(row, block_.rows - 1);
    const uint64_t missing = missing_taps_[factor_.skips_rows_ ? places_[own] : own];
    if (missing == 0) continue;
    for (int64_t run = 0; run < block.runs.count; ++run) {
      if ((missing & taps_[run]) != 0) block_.starts[block_.placeOf(row, run)] = kZeros.data();
    }
  }
  return block_;
}

}  // namespace weft::cpu
