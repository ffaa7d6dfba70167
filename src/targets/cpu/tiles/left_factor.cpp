#include "targets/cpu/tiles/left_factor.h"

#include <array>

namespace weft::cpu {
namespace {

/// What a run in a margin reads. It is as long as the deepest block.
alignas(64) constexpr std::array<std::byte, 1024 * sizeof(double)> kZeros{};

/// A layout whose offsets are the coordinates along one dimension.
Layout coordinateAlong(const Ints& sizes, int64_t dim) {
  Layout layout{sizes, Ints(sizes.size())};
  layout.strides[dim] = 1;
  return layout;
}

}  // namespace

LeftFactor::LeftFactor(const Contraction& contraction, int64_t element_bytes, int64_t block_depth)
    : element_bytes_(element_bytes),
      rows_(contraction.linesOf(contraction.left)),
      depth_(contraction.depthOf(contraction.left)) {
  ensure(block_depth * element_bytes <= std::ssize(kZeros), "a run of zeros is too short");
  if (contraction.margins.empty()) depth_ = depth_.coalesced();
  if (depth_.rank() > 0) {
    runs_ = depth_.dimensions(0, depth_.rank() - 1);
    run_length_ = depth_.sizes.back();
    step_ = depth_.strides.back();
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
  deepest_ = pieces_per_run_ > 1 ? ceilDiv(run_length_, pieces_per_run_)
                                 : ceilDiv(runs, blocks_) * run_length_;
}

DepthBlock LeftFactor::block(int64_t number) const {
  if (pieces_per_run_ == 1) {
    const Interval runs = shareOf(product(runs_.sizes), number, blocks_);
    return {runs, {runs.first * run_length_, runs.count * run_length_}};
  }
  const int64_t run = number / pieces_per_run_;
  const Interval piece = shareOf(run_length_, number % pieces_per_run_, pieces_per_run_);
  return {{run, 1}, {(run * run_length_) + piece.first, piece.count}};
}

bool LeftFactor::isScattered() const {
  constexpr int64_t kFarStep = 512;
  constexpr int64_t kShortRun = 6;
  return edges_.empty() && (std::abs(step_) * element_bytes_ >= kFarStep ||
                            (run_length_ < kShortRun && runs_.rank() > 0));
}

LeftFactor::Reader::Reader(const LeftFactor& factor, const std::byte* data, Interval rows,
                           std::byte* scratch)
    : factor_(factor), data_(data), scratch_(scratch) {
  listOffsets(factor.rows_, rows, row_offsets_);
  if (!factor.edges_.empty()) findMissingTaps(rows);
}

void LeftFactor::Reader::findMissingTaps(Interval rows) {
  missing_taps_.assign(rows.count, 0);
  for (const Edge& edge : factor_.edges_) {
    const Margin& margin = edge.margin;
    listOffsets(edge.position_of_row, rows, offsets_);
    for (int64_t row = 0; row < rows.count; ++row) {
      for (int64_t tap = 0; tap < edge.taps; ++tap) {
        const int64_t at = margin.start + (offsets_[row] * margin.step) + (tap * margin.dilation);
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

void LeftFactor::Reader::readPacked(const DepthBlock& block) {
  const Panels panels{scratch_, kTileRows, block.steps.count, factor_.element_bytes_};
  listOffsets(factor_.depth_, block.steps, offsets_);
  pack(panels, data_, row_offsets_, offsets_);
  block_.assign(std::ssize(row_offsets_), 1, panels.depth, panels.stepBytes(),
                [&](int64_t row, int64_t /*run*/) {
                  return scratch_ + (row / kTileRows * panels.panelBytes()) +
                         (row % kTileRows * panels.element_bytes);
                });
}

const LeftBlock& LeftFactor::Reader::read(const DepthBlock& block) {
  if (scratch_ != nullptr) {
    readPacked(block);
    return block_;
  }
  const bool has_margins = !factor_.edges_.empty();
  if (has_margins) findTaps(block.runs);
  listOffsets(factor_.runs_, block.runs, offsets_);
  const int64_t bytes = factor_.element_bytes_;
  const std::byte* first =
      data_ + (block.steps.first % factor_.run_length_ * factor_.step_ * bytes);
  const auto assign = [&](auto start) {
    block_.assign(std::ssize(row_offsets_), block.runs.count, block.steps.count / block.runs.count,
                  factor_.step_ * bytes, start);
  };
  const auto inside = [first, bytes, rows = row_offsets_.data(), runs = offsets_.data()](
                          int64_t row, int64_t run) {
    return first + ((rows[row] + runs[run]) * bytes);
  };
  if (has_margins) {
    assign([&](int64_t row, int64_t run) {
      return (missing_taps_[row] & taps_[run]) != 0 ? kZeros.data() : inside(row, run);
    });
  } else {
    assign(inside);
  }
  return block_;
}

}  // namespace weft::cpu
