#include "targets/cpu/tiles/multiplier.h"

#include <unistd.h>

#include <array>
#include <cstring>
#include <numeric>
#include <utility>

#include "runtime/memory/scratch.h"
#include "targets/cpu/tiles/matrix_unit.h"

namespace weft::cpu {
namespace {

constexpr int64_t kMaxTileBytes = 4 * kCacheLine;
/// A matrix unit's block of the depth. Half a panel then stays in the first cache.
constexpr int64_t kUnitSteps = 256;
/// With more, an idle vector in the last panel costs less than a further compile.
constexpr int64_t kMaxFittedVectors = 32;
/// A last panel gets a narrower tile if that spares one part in so many, of a product that is worth
/// the compile.
constexpr int64_t kMaxIdleParts = 20;
constexpr int64_t kMinRowsForLastTile = 96;
/// The columns of a batch are often a sequence, and a new length should not cost a compile.
constexpr int64_t kMinBatchedRowsForLastTile = 512;
constexpr int64_t kMinPairedPanels = 4;

int64_t cacheBytes(int name, int64_t usual) {
  const int64_t reported = sysconf(name);
  return reported > 0 ? reported : usual;
}

int64_t vectorsFor(const Tile& tile, int64_t lanes, int64_t columns) {
  // Besides the sums, a row of the panel and an element of the left factor need registers.
  static const int64_t most = (Processor::host().vectorRegisters() - 1) / (kTileRows + 1);
  if (tile.decoding) return most;
  const int64_t all = ceilDiv(columns, lanes);
  int64_t vectors = std::min(most, all);
  // Channels are often a few whole vectors. A tile of under half the width cannot hide latency.
  for (int64_t fewer = vectors;
       columns % lanes == 0 && all <= kMaxFittedVectors && 2 * fewer >= most && fewer > 1;
       --fewer) {
    if (roundUp(all, fewer) < roundUp(all, vectors)) vectors = fewer;
  }
  return tile.spread ? roundUp(vectors, ceilDiv(tile.spread->columns, lanes)) : vectors;
}

}  // namespace

void LeftBlock::assign(const Panels& panels, int64_t row_count, int64_t run_count) {
  const int64_t length = panels.depth / run_count;
  const int64_t word_bytes = panels.group * panels.element_bits / 8;
  assign(row_count, run_count, length / panels.group, kTileRows * word_bytes,
         [&](int64_t row, int64_t run) {
           return panels.data + (row / kTileRows * panels.panelBytes()) +
                  panels.bytesAlong(run * length) + (row % kTileRows * word_bytes);
         });
}

Multiplier::Multiplier(KernelCache& cache, Tile tile, int64_t rows, int64_t columns,
                       bool is_batched)
    : tile_(std::move(tile)),
      dot_(tile_.dot()),
      uses_unit_(rows > kDecodingRows && MatrixUnit::serves(dot_)) {
  ensure(tile_.spread || tile_.left_type == dot_.left, "a left factor is not of the target's type");
  static const int64_t vector_bytes = Processor::host().vectorBytes();
  const int64_t lanes = vector_bytes / byteSize(dot_.sum());
  tile_.vectors = static_cast<int32_t>(vectorsFor(tile_, lanes, columns));
  width_ = tile_.vectors * lanes;
  static const int64_t first_cache = cacheBytes(_SC_LEVEL1_DCACHE_SIZE, int64_t{32} << 10);
  block_depth_ =
      dot_.group * std::clamp<int64_t>(first_cache / (tile_.vectors * vector_bytes), 128, 512);
  // One tile reads a panel once, and sums of 16-bit floats are rounded far more than a long chain
  // rounds them.
  if (rows <= kDecodingRows && (dot_.group == 2 || isNarrowFloat(tile_.right_type)))
    block_depth_ *= 4;
  if (uses_unit_) block_depth_ = dot_.group * kUnitSteps;

  if (uses_unit_ || dot_.biases_right || columns % width_ != 0) tile_.epilogue = nullptr;
  tile_.skips_rows &= !uses_unit_ && !tile_.epilogue;

  if (std::exchange(tile_.pairs_panels, false) && columns >= kMinPairedPanels * width_) {
    Tile pair = tile_;
    pair.pairs_panels = true;
    pair.vectors *= 2;
    paired_ = requestCode(cache, pair);
  }

  if (!tile_.decoding) {
    if (uses_unit_) return;
    plain_ = requestCode(cache, tile_);
    const int64_t idle = (roundUp(columns, width_) - columns) / lanes;
    if (!tile_.spread && rows >= (is_batched ? kMinBatchedRowsForLastTile : kMinRowsForLastTile) &&
        idle * lanes * kMaxIdleParts >= roundUp(columns, width_)) {
      Tile last = tile_;
      last.skipped_vectors = static_cast<int32_t>(idle);
      last.vectors -= last.skipped_vectors;
      last_ = requestCode(cache, last);
      last_width_ = last.vectors * lanes;
    }
    return;
  }
  Tile decoder = tile_;
  decoder.decoding->writes_panel = rows > kDecodingRows;
  if (rows > kDecodingRows && !uses_unit_)
    plain_ = requestCode(cache, Tile{dot_.left, dot_.right, tile_.vectors});
  decoders_[0] = requestCode(cache, decoder);
  decoder.decoding->has_nibbles = true;
  if (!isFloat8(decoder.decoding->codes)) decoders_[1] = requestCode(cache, decoder);
}

int64_t Multiplier::blockBytes() {
  static const int64_t second_cache = cacheBytes(_SC_LEVEL2_CACHE_SIZE, int64_t{512} << 10);
  return std::clamp<int64_t>(second_cache, int64_t{256} << 10, int64_t{1} << 20) * 3 / 8;
}

int64_t Multiplier::tileRows() const { return uses_unit_ ? MatrixUnit::kSide : kTileRows; }

int64_t Multiplier::roomFor(int64_t columns) const {
  if (uses_unit_) return roundUp(columns, MatrixUnit::kSide);
  const int64_t rest = columns % width_;
  return rest > 0 && rest <= last_width_ ? columns - rest + last_width_ : roundUp(columns, width_);
}

Panels Multiplier::panelsAt(std::byte* data, int64_t depth) const {
  return {data, width_, roundUp(depth, dot_.group),
          8 * (tile_.decoding ? 1 : byteSize(tile_.right_type)), dot_.group};
}

void Multiplier::addToRowStarts(const LeftBlock& left, int32_t* row_starts) {
  // Of a fixed length, and too short to overflow, so that the compiler uses 16-bit vectors.
  constexpr int64_t kChunk = 128;
  const auto sumOf = []<size_t Count>(std::span<const int8_t, Count> values) {
    int16_t sum = 0;
    for (const int8_t value : values) sum = static_cast<int16_t>(sum + value);
    return static_cast<uint32_t>(sum);
  };
  const int64_t chunked =
      left.step == kWordBytes ? left.run_steps * kWordBytes / kChunk * kChunk : 0;
  for (int64_t row = 0; row < left.rows; ++row) {
    uint32_t sum = 0;
    for (int64_t run = 0; run < left.runs; ++run) {
      const auto* from = reinterpret_cast<const int8_t*>(left.startOf(row, run));
      for (int64_t at = 0; at < chunked; at += kChunk)
        sum += sumOf(std::span<const int8_t, kChunk>(from + at, kChunk));
      for (int64_t step = chunked / kWordBytes; step < left.run_steps; ++step)
        sum += sumOf(std::span<const int8_t, kWordBytes>(from + (step * left.step), kWordBytes));
    }
    row_starts[row] = static_cast<int32_t>(static_cast<uint32_t>(row_starts[row]) - (128 * sum));
  }
}

void Multiplier::multiply(const LeftBlock& left, const RightBlock& right, Interval columns,
                          const MatrixView& result, bool accumulates, const Lookahead& ahead,
                          const Finish& finish) const {
  const Panels& panels = right.panels;
  const MachineCode* decoder = decoders_[panels.element_bits == 4 ? 1 : 0].get();
  const Memory widened = decoder != nullptr && (plain_ || uses_unit_)
                             ? allocateScratch(left.runs * left.run_steps * width_ * kWordBytes)
                             : nullptr;
  std::optional<MatrixUnit> unit;
  if (uses_unit_) unit.emplace(dot_, left);
  const int64_t tiles = ceilDiv(left.rows, kTileRows);
  // Whichever takes longer fetches the next codes.
  const bool decoder_fetches = widened && (tiles == 1 || uses_unit_);
  const int64_t other_bytes =
      ahead.other.empty() ? 0 : ceilDiv(std::ssize(ahead.other), ceilDiv(columns.count, width_));
  const int64_t step_bytes = ahead.next_panel != nullptr
                                 ? panels.bytesAlong(panels.group)
                                 : ceilDiv(other_bytes, left.runs * left.run_steps);

  TileWork work{.left = left.starts.data(),
                .rows = left.rows,
                .runs = left.runs,
                .run_steps = left.run_steps,
                .left_step = left.step,
                .panel_stride = panels.panelBytes(),
                .result_stride = result.row_stride,
                .places = left.places,
                .accumulates = accumulates ? 1 : 0,
                .prefetch_step = decoder_fetches ? 0 : ceilDiv(step_bytes, tiles),
                .row_starts = left.row_starts,
                .least_code = right.least_code,
                .epilogue = finish.arguments,
                .first_row = finish.row,
                .stores_sums = !finish.is_last || finish.keeps_sums ? 1 : 0,
                .finishes = finish.is_last ? 1 : 0};
  for (int64_t first = 0, number = columns.first / width_; first < columns.count;
       first += width_, ++number) {
    work.panel = panels.data + (number * panels.panelBytes());
    if (ahead.next_panel != nullptr) {
      work.prefetch =
          first + width_ < columns.count ? work.panel + panels.panelBytes() : ahead.next_panel;
    } else {
      work.prefetch =
          other_bytes > 0 ? ahead.other.data() + (first / width_ * other_bytes) : work.panel;
    }
    work.result = result.from(0, first).data;
    work.first_column = finish.column + first;
    for (size_t i = 0; i < work.parameters.size(); ++i)
      work.parameters[i] = right.parameters[i].data + (number * right.parameters[i].panelBytes());
    if (const std::optional<Spread>& spread = tile_.spread)
      work.left_offset = first / spread->columns * spread->stride * byteSize(tile_.left_type);

    if (widened) {
      TileWork decoding = work;
      decoding.result = widened.get();
      decoding.prefetch_step = decoder_fetches ? step_bytes : 0;
      decoder->as<TileFunction>()(&decoding);
      work.panel = widened.get();
    }
    if (paired_ && panels.element_bits != 4 && columns.count - first >= 2 * width_) {
      work.columns = 2 * width_;
      paired_->as<TileFunction>()(&work);
      first += width_;
      ++number;
      continue;
    }
    const int64_t count = std::min(columns.count - first, width_);
    if (unit) {
      unit->multiply(work, count, width_,
                     decoder_fetches ? 0 : step_bytes * left.runs * left.run_steps);
      continue;
    }
    const bool is_last = count <= last_width_;
    const auto tile = (is_last ? *last_ : plain_ ? *plain_ : *decoder).as<TileFunction>();
    static const bool is_masked = Processor::host().masksCheaply();
    work.columns = count;
    if (is_masked || count == (is_last ? last_width_ : width_)) {
      tile(&work);
    } else {
      multiplyLastPanel(tile, work, count);
    }
  }
}

/// Where a tile stores whole vectors, the columns that fill none go through the stack.
void Multiplier::multiplyLastPanel(TileFunction function, TileWork work, int64_t columns) const {
  constexpr int64_t kRowsAtOnce = 8 * kTileRows;
  alignas(kCacheLine) std::array<std::byte, kRowsAtOnce * kMaxTileBytes> staged;
  const int64_t rows = work.rows;
  const int64_t row_bytes = width_ * byteSize(dot_.sum());
  const int64_t used_bytes = columns * byteSize(dot_.sum());
  const MatrixView result{std::exchange(work.result, staged.data()),
                          std::exchange(work.result_stride, row_bytes)};
  static constexpr auto kInOrder = [] {
    std::array<int64_t, kRowsAtOnce> numbers{};
    std::iota(numbers.begin(), numbers.end(), 0);
    return numbers;
  }();
  const int64_t* places = std::exchange(work.places, kInOrder.data());
  const auto rowAt = [&](int64_t row) {
    return result.from(places != nullptr ? places[row] : row).data;
  };
  for (int64_t first = 0; first < rows; first += kRowsAtOnce) {
    work.rows = std::min(kRowsAtOnce, rows - first);
    if (work.accumulates != 0) {
      std::memset(staged.data(), 0, work.rows * row_bytes);
      for (int64_t row = 0; row < work.rows; ++row)
        std::memcpy(&staged[row * row_bytes], rowAt(first + row), used_bytes);
    }
    function(&work);
    for (int64_t row = 0; row < work.rows; ++row)
      std::memcpy(rowAt(first + row), &staged[row * row_bytes], used_bytes);
    if (first + kRowsAtOnce >= rows) return;
    work.left += kRowsAtOnce * work.runs;
    work.prefetch += work.prefetch_step * work.runs * work.run_steps * (kRowsAtOnce / kTileRows);
    if (work.row_starts != nullptr) work.row_starts += kRowsAtOnce;
  }
}

}  // namespace weft::cpu
