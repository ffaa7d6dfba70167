#include "targets/cpu/tiles/blocking.h"

namespace weft::cpu {
namespace {

/// With fewer blocks of the result than this, a long depth is shared among tasks too.
constexpr int64_t kEnoughBlocks = 16;
constexpr int64_t kMinBlocksInPart = 4;
constexpr int64_t kSpareTasks = 3;
/// Tasks are level if threads idle for no more than one part in this many.
constexpr int64_t kLevelParts = 12;
/// Where no task packs anything, a cut costs little, and saves waiting for the last task.
constexpr int64_t kFreeTasksPerThread = 12;
constexpr int64_t kMinFreeProducts = 3'200'000;
constexpr int64_t kMinFreeRows = 8 * kTileRows;
/// In elements. Cutting a smaller block costs more than uneven threads do.
constexpr int64_t kSmallBlock = 6144;
/// Bounds on a right factor that is packed whole for one product.
constexpr int64_t kAlwaysSharedBytes = int64_t{4} << 20;
constexpr int64_t kMaxSharedBytes = int64_t{32} << 20;
constexpr int64_t kMaxRepacks = 8;
/// A block of products in the lanes reads this many elements from a run of zeros.
constexpr int64_t kMaxSpreadColumns = 1024;
constexpr int64_t kMaxStreamingRows = 6 * kTileRows;
/// Some microseconds, for which the others may have to wait at the end.
constexpr int64_t kStreamedTaskBytes = int64_t{96} << 10;
/// A lower block would take the panels from the far caches too often.
constexpr int64_t kMinBlockRows = 16 * kTileRows;

}  // namespace

Blocking::Blocking(const Contraction& shape, const Multiplier& multiplier, const LeftFactor& left,
                   const RightFactor& right, int64_t right_value_bytes)
    : batch_(shape.batch()),
      rows_(shape.rows()),
      columns_(shape.columns()),
      tile_rows_(multiplier.tileRows()),
      panel_width_(multiplier.tileColumns()),
      sum_bytes_(byteSize(multiplier.dot().sum())),
      // Few rows cost as much as many, since the time then goes to reading the right factor.
      products_(batch_ * std::max(rows_, 2 * kTileRows) * roundUp(columns_, panel_width_) *
                shape.depth() * (multiplier.tile().spread ? 4 : 1)),
      is_left_scattered_(left.isScattered()),
      streams_(rows_ <= kMaxStreamingRows && batch_ == 1 && !is_left_scattered_ &&
               !left.skipsRows() && !multiplier.tile().spread),
      panel_bytes_(multiplier.panelsAt(nullptr, shape.depth()).bytesFor(panel_width_)),
      has_small_right_(batch_ == 1 && rows_ >= kEnoughBlocks * kMinFreeRows &&
                       right.packedBytes() <= Multiplier::blockBytes() * 3 / 4) {
  const int64_t depth = std::max(left.deepestBlock(), multiplier.blockDepth() / 2);
  const int64_t fitting = Multiplier::blockBytes() / (depth * byteSize(multiplier.dot().left));
  widest_ = {fitting / tile_rows_ * tile_rows_, roundUp(fitting, panel_width_)};
  if (multiplier.tile().spread) widest_.columns = std::min(widest_.columns, kMaxSpreadColumns);
  const int64_t affordable = std::clamp(2 * right_value_bytes, kAlwaysSharedBytes, kMaxSharedBytes);
  can_share_right_ = right.packedBytes() <= affordable;
  shares_right_ = right.isInterleaved() || (rows_ > 2 * widest_.rows && can_share_right_);
  // What a block packs for itself should be used for longer, even from the third cache.
  if (is_left_scattered_) widest_.columns *= shares_right_ ? 10 : 2;
  if (!shares_right_) widest_.rows *= 2;

  // Adding the parts up must stay cheap beside making them, and integers have a start of their own.
  if (shape.depth() <= 2 * std::max(rows_, columns_) || multiplier.dot().biases_right ||
      multiplier.tile().epilogue)
    return;
  const Grid block = is_left_scattered_ ? widest_ : Grid{2 * kMinFreeRows, panel_width_};
  const int64_t blocks = batch_ * ceilDiv(rows_, block.rows) * ceilDiv(columns_, block.columns);
  const int64_t most =
      std::min(left.blockCount() / kMinBlocksInPart, ceilDiv(kEnoughBlocks, blocks));
  while (2 * parts_ <= most) parts_ *= 2;
}

/// The more threads share the rows, the more often each panel would be packed.
bool Blocking::sharesRight(const Team& team) const {
  return shares_right_ || (can_share_right_ && gridFor(team, false).rows > kMaxRepacks);
}

/// Cuts the result so that blocks fit the cache, and then further until the threads are level.
Blocking::Grid Blocking::gridFor(const Team& team, bool is_right_packed) const {
  const int64_t threads = team.threads();
  if (streams_ && is_right_packed) {
    const int64_t panels = ceilDiv(columns_, panel_width_);
    const int64_t most = std::clamp<int64_t>(panels / threads, 1, kEnoughBlocks);
    return {1, ceilDiv(panels, std::clamp<int64_t>(kStreamedTaskBytes / panel_bytes_, 1, most))};
  }
  Grid grid{ceilDiv(rows_, widest_.rows), ceilDiv(columns_, widest_.columns)};
  const auto canCutRowsFreely = [&] { return rows_ / (grid.rows + 1) >= kMinFreeRows; };
  // The sums stay in the cache for the epilogue too.
  while (is_right_packed && !is_left_scattered_ &&
         rows_ / grid.rows * (columns_ / grid.columns) * sum_bytes_ >
             Multiplier::blockBytes() / 2) {
    ++((has_small_right_ && canCutRowsFreely()) || rows_ / grid.rows >= 2 * kMinBlockRows ||
               columns_ / grid.columns < 4 * panel_width_
           ? grid.rows
           : grid.columns);
  }
  const int64_t free_tasks = std::min(threads * kFreeTasksPerThread, products_ / kMinFreeProducts);
  while (is_right_packed && !is_left_scattered_ && threads > 1 &&
         parts_ * blockCount(grid) < free_tasks) {
    const int64_t panels = ceilDiv(columns_, panel_width_);
    const bool can_cut_rows = canCutRowsFreely();
    const bool prefers_rows = has_small_right_ || rows_ / grid.rows > columns_ / grid.columns;
    if (grid.columns < panels && !(can_cut_rows && prefers_rows)) {
      // Into equal shares.
      grid.columns = ceilDiv(panels, ceilDiv(panels, grid.columns) - 1);
    } else if (can_cut_rows) {
      ++grid.rows;
    } else {
      break;
    }
  }
  // Spare tasks make up for the thread whose core the program has. Where each cut packs something
  // once more, many threads need no more of them than a few do.
  const int64_t spare = kSpareTasks * (is_right_packed && !is_left_scattered_ ? threads : 2);
  const int64_t wanted = std::min(threads + spare, team.tasksFor(workOfProducts(products_)));
  while (true) {
    const int64_t tasks = parts_ * blockCount(grid);
    const int64_t height = rows_ / grid.rows;
    const int64_t width = columns_ / grid.columns;
    const bool is_level =
        tasks >= threads && (roundUp(tasks, threads) - tasks) * kLevelParts <= tasks;
    const bool is_small = height * width <= kSmallBlock;
    if (wanted <= 1 || (is_level && (tasks >= wanted || is_small))) return grid;
    const bool can_cut_rows = height >= 2 * tile_rows_;
    // Each cut of the columns would pack a scattered left factor once more.
    const bool prefers_rows =
        is_left_scattered_ && shares_right_ ? height >= 6 * kTileRows : height > 2 * width;
    if (grid.columns < ceilDiv(columns_, panel_width_) && !(can_cut_rows && prefers_rows)) {
      ++grid.columns;
    } else if (can_cut_rows) {
      ++grid.rows;
    } else {
      return grid;
    }
  }
}

/// A thread's neighbouring blocks share the larger factor.
Block Blocking::blockOf(const Grid& grid, int64_t number) const {
  const int64_t cell = number % (grid.rows * grid.columns);
  const bool by_rows = rows_ > columns_;
  return {number / (grid.rows * grid.columns),
          shareOf(rows_, by_rows ? cell / grid.columns : cell % grid.rows, grid.rows, tile_rows_),
          shareOf(columns_, by_rows ? cell % grid.columns : cell / grid.rows, grid.columns,
                  panel_width_)};
}

}  // namespace weft::cpu
