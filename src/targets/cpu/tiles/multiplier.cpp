#include "targets/cpu/tiles/multiplier.h"

#include <unistd.h>

#include <array>
#include <cstring>
#include <utility>

namespace weft::cpu {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kMaxTileBytes = 4 * kCacheLine;

int64_t cacheBytes(int name, int64_t usual) {
  const int64_t reported = sysconf(name);
  return reported > 0 ? reported : usual;
}

}  // namespace

Multiplier::Multiplier(KernelCache& cache, DType type, DType right_type, int64_t columns)
    : element_bytes_(byteSize(type)), right_bytes_(byteSize(right_type)) {
  const Processor& target = Processor::host();
  const int64_t lanes = target.vector_bytes / element_bytes_;
  // Besides the sums, a row of the panel and an element of the left factor need registers.
  const int64_t most_vectors = (target.vector_registers - 1) / (kTileRows + 1);
  const int64_t vectors = std::min(most_vectors, ceilDiv(columns, lanes));
  code_ = requestCode(cache, Tile{type, right_type, static_cast<int32_t>(vectors)});
  width_ = vectors * lanes;
  static const int64_t first_cache = cacheBytes(_SC_LEVEL1_DCACHE_SIZE, int64_t{32} << 10);
  block_depth_ = std::clamp<int64_t>(first_cache / (width_ * element_bytes_), 128, 512);
}

int64_t Multiplier::blockBytes() {
  static const int64_t second_cache = cacheBytes(_SC_LEVEL2_CACHE_SIZE, int64_t{512} << 10);
  return std::clamp<int64_t>(second_cache, int64_t{256} << 10, int64_t{1} << 20) * 3 / 8;
}

void Multiplier::multiply(const LeftBlock& left, const Panels& right, int64_t columns,
                          const MatrixView& result, bool accumulates,
                          const std::byte* upcoming) const {
  TileWork work{.left = left.starts.data(),
                .rows = left.rows,
                .runs = left.runs,
                .run_length = left.run_length,
                .left_step = left.step,
                .panel = right.data,
                .result = result.data,
                .result_stride = result.row_stride,
                .accumulates = accumulates ? 1 : 0,
                .prefetch = right.data};
  if (upcoming != nullptr) {
    work.prefetch_step =
        std::min(ceilDiv(right.stepBytes(), ceilDiv(left.rows, kTileRows)), kCacheLine);
  }
  for (; columns > 0; columns -= width_) {
    if (upcoming != nullptr) {
      work.prefetch = columns > width_ ? work.panel + right.panelBytes() : upcoming;
    }
    if (columns >= width_) {
      code_->as<TileFunction>()(&work);
    } else {
      multiplyLastPanel(work, columns);
    }
    work.panel += right.panelBytes();
    work.result += width_ * element_bytes_;
  }
}

/// A tile stores whole vectors, so the columns that fill none go through the stack.
void Multiplier::multiplyLastPanel(TileWork work, int64_t columns) const {
  constexpr int64_t kRowsAtOnce = 8 * kTileRows;
  alignas(kCacheLine) std::array<std::byte, kRowsAtOnce * kMaxTileBytes> staged;
  const int64_t rows = work.rows;
  const int64_t row_bytes = width_ * element_bytes_;
  const MatrixView result{std::exchange(work.result, staged.data()),
                          std::exchange(work.result_stride, row_bytes)};
  for (int64_t first = 0; first < rows; first += kRowsAtOnce) {
    work.rows = std::min(kRowsAtOnce, rows - first);
    if (work.accumulates != 0) {
      std::memset(staged.data(), 0, work.rows * row_bytes);
      for (int64_t row = 0; row < work.rows; ++row) {
        std::memcpy(&staged[row * row_bytes], result.from(first + row).data,
                    columns * element_bytes_);
      }
    }
    code_->as<TileFunction>()(&work);
    for (int64_t row = 0; row < work.rows; ++row) {
      std::memcpy(result.from(first + row).data, &staged[row * row_bytes],
                  columns * element_bytes_);
    }
    work.left += kRowsAtOnce * work.runs;
    work.prefetch += work.prefetch_step * work.runs * work.run_length * (kRowsAtOnce / kTileRows);
  }
}

void Multiplier::multiply(const MatrixView& left, int64_t rows, int64_t depth, const Panels& right,
                          int64_t columns, const MatrixView& result, bool accumulates,
                          LeftBlock& scratch) const {
  const int64_t blocks = ceilDiv(depth, block_depth_);
  for (int64_t block = 0; block < blocks; ++block) {
    const Interval steps = shareOf(depth, block, blocks);
    scratch.assign(rows, 1, steps.count, left.column_stride,
                   [&](int64_t row, int64_t /*run*/) { return left.from(row, steps.first).data; });
    multiply(scratch, right.from(0, steps.first), columns, result, accumulates || block > 0,
             nullptr);
  }
}

}  // namespace weft::cpu
