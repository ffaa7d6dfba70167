#include "targets/cpu/sorted_rows.h"

#include <bit>
#include <utility>

#include "runtime/memory/scratch.h"
#include "targets/cpu/abi.h"

namespace weft::cpu {
namespace {

/// With fewer, adding up the pieces' counts takes longer than counting does.
constexpr int64_t kMinRowsInPiece = 1024;
/// A bucket has several stretches of the result, so that a crowded part of it is shared too.
constexpr int64_t kStretchesInBucket = 16;

}  // namespace

/// A counting sort, in which each piece of the rows has counts of its own.
SortedRows::SortedRows(Team& team, const Indices& indices, int64_t buckets)
    : order_(allocateScratch((indices.count + kStepsAhead) * int64_t{sizeof(int32_t)})),
      starts_(buckets + 1) {
  ensure(std::has_single_bit<uint64_t>(buckets), "buckets are not a power of two");
  const auto shift = std::bit_width<uint64_t>(indices.last / (2 * kStretchesInBucket * buckets));
  const int64_t pieces = std::clamp<int64_t>(indices.count / kMinRowsInPiece, 1, buckets);
  // Pieces share no cache line.
  const int64_t spacing = buckets + 16;
  std::vector<int32_t> places(pieces * spacing);
  const auto forEachRow = [&](auto visit) {
    parallelFor(team, pieces, [&](int64_t piece) {
      const Interval rows = shareOf(indices.count, piece, pieces);
      int32_t* own = &places[piece * spacing];
      for (int64_t row = rows.first; row < rows.end(); ++row) {
        const int64_t index =
            std::clamp<int64_t>(indices.first[row * indices.stride], 0, indices.last);
        visit(row, own[(index >> shift) & (buckets - 1)]);
      }
    });
  };

  forEachRow([](int64_t /*row*/, int32_t& count) { ++count; });
  int32_t total = 0;
  for (int64_t bucket = 0; bucket < buckets; ++bucket) {
    for (int64_t piece = 0; piece < pieces; ++piece) {
      int32_t& place = places[(piece * spacing) + bucket];
      const int32_t count = std::exchange(place, total);
      total += count;
    }
    starts_[bucket + 1] = total;
  }
  auto* order = reinterpret_cast<int32_t*>(order_.get());
  forEachRow([order](int64_t row, int32_t& place) { order[place++] = static_cast<int32_t>(row); });
  std::fill_n(order + indices.count, kStepsAhead, 0);
}

}  // namespace weft::cpu
