#pragma once

#include "ir/contraction.h"
#include "targets/cpu/tiles/multiplier.h"

namespace weft::cpu {

/// What a run in a margin reads. It is as long as the deepest block, and the widest.
alignas(kCacheLine) inline constexpr std::array<std::byte, 2048 * sizeof(double)> kZeros{};

/// A part of the depth: whole runs, or a piece of one.
struct DepthBlock {
  Interval runs;
  Interval elements;
};

/// Where the left factor of a contraction lies: runs along the depth, from each row's start.
class LeftFactor {
 public:
  LeftFactor(const Contraction& contraction, const Multiplier& multiplier);

  int64_t blockCount() const { return blocks_; }
  DepthBlock block(int64_t number) const;
  int64_t deepestBlock() const { return deepest_; }
  /// Whether a tile that read it in place would waste most of each cache line or of its time.
  bool isScattered() const;
  /// Zero unless it is a plain matrix, whose rows follow each other.
  int64_t contiguousRowBytes() const;
  /// Whether it cannot be read in place at all, since its words do not lie together.
  bool needsPacking() const { return needs_packing_; }

  /// Whether a block may leave out the rows that lie in a margin for all of its runs. It keeps the
  /// first one.
  bool skipsRows() const { return skips_rows_; }

  /// Walks one task's rows along the depth.
  class Reader {
   public:
    Reader(const LeftFactor& factor, const std::byte* data, Interval rows, bool packs);
    LeftBlock& read(const DepthBlock& block, bool skips_rows = false);
    /// For tiles that read up to `reach` bytes at each step, though not all are theirs. The runs of
    /// the last block that would then pass the end of `value` are read from a copy.
    void keepWithin(std::span<const std::byte> value, int64_t reach);

   private:
    void findTaps(Interval runs);
    void findPresentRows(bool skips_rows);

    const LeftFactor& factor_;
    const std::byte* data_;
    /// Null unless it packs.
    Memory scratch_;
    Memory tail_;
    Ints row_offsets_;
    Ints offsets_;
    /// For each row, its taps that lie in the margins; for each run, the taps that it stands for.
    std::vector<uint64_t> missing_taps_;
    std::vector<uint64_t> taps_;
    /// If it skips rows: those that the present block has, and their offsets.
    Ints places_;
    Ints present_offsets_;
    LeftBlock block_;
  };

 private:
  /// A margin's taps have one bit each, from `first_bit` on.
  struct Edge {
    Margin margin;
    int64_t taps;
    int64_t first_bit;
    /// These give, as offsets, a row's position and a run's tap.
    Layout position_of_row;
    Layout tap_of_run;
  };

  int64_t element_bytes_;
  int64_t group_;
  /// Whether a tile has to be told of each run even if they are packed.
  bool keeps_runs_;
  bool is_spread_;
  bool skips_rows_;
  bool needs_packing_ = false;
  Layout rows_;
  Layout depth_;
  Layout runs_;
  int64_t run_length_ = 1;
  int64_t step_ = 1;
  std::vector<Edge> edges_;
  int64_t pieces_per_run_;
  int64_t blocks_;
  int64_t deepest_;
};

}  // namespace weft::cpu
