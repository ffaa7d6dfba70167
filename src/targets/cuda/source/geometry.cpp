#include "targets/cuda/source/geometry.h"

#include <algorithm>
#include <bit>

namespace weft::cuda {
namespace {

constexpr int64_t kWarp = 32;
constexpr int64_t kUsualThreads = 256;
/// About as many threads as the largest GPUs hold at once.
constexpr int64_t kFillingThreads = int64_t{1} << 18;
/// The steps that repay finding a thread's place, and those that repay a second launch.
constexpr int64_t kUsualTurns = 4;
constexpr int64_t kMinTurnsOfPart = 8;
constexpr int64_t kMaxReducedParts = 1024;
/// So many threads side by side use up a line of the cache, if each takes a vector of 16 bytes.
constexpr int64_t kVectorsInLine = 8;
/// The same for a sector, which is the least that memory moves: for vectors, and for single floats.
constexpr int64_t kVectorsInSector = 2;
constexpr int64_t kFloatsInSector = 8;
/// What a block may have without asking.
constexpr int64_t kMaxSharedBytes = int64_t{48} << 10;

int64_t powerAbove(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
}

int64_t bitsOf(int64_t power) { return std::countr_zero(static_cast<uint64_t>(power)); }

bool keepsOrder(const Program& program, bool is_deterministic) {
  return std::ranges::any_of(program.kernel.code, [&](const Instruction& instruction) {
    if (instruction.op == Op::Scan) return program.kernel.lanes_are_outer;
    // Where no index is involved, the last of several stores is meant to win.
    const bool always_collides = instruction.op == Op::Store && !instruction.isDisplaced();
    return program.collides(instruction) && (is_deterministic || always_collides);
  });
}

/// How many threads share one item.
int64_t widthOf(const Program& program, int64_t items, int64_t steps) {
  const Kernel& kernel = program.kernel;
  const int64_t filling = powerAbove(ceilDiv(kFillingThreads, items));
  const int64_t for_usual_turns = powerAbove(ceilDiv(steps, kUsualTurns));
  if (kernel.lanes_are_outer) {
    const int64_t side_by_side =
        std::min(powerAbove(items), program.lanes > 1 ? kVectorsInLine : kWarp);
    const int64_t wanted =
        kernel.count(Op::Reduce) > 0 ? std::min(filling, for_usual_turns) : powerAbove(steps);
    return std::min(wanted, kUsualThreads / side_by_side);
  }
  const int64_t most = program.canSplitRows() || program.is_batched ? kUsualThreads : kMaxThreads;
  const int64_t least = program.lanes > 1 ? kVectorsInSector : kFloatsInSector;
  const int64_t wanted = std::max({for_usual_turns, least, std::min(filling, kUsualThreads)});
  return std::min({wanted, powerAbove(steps), most});
}

int64_t partsOf(const Program& program, int64_t threads, int64_t turns) {
  if (!program.canSplitRows()) return 1;
  if (program.kernel.count(Op::Reduce) == 0) return ceilDiv(turns, kUsualTurns);
  return std::clamp<int64_t>(std::min(kFillingThreads / threads, turns / kMinTurnsOfPart), 1,
                             kMaxReducedParts);
}

Geometry geometryOf(const Program& program, Share share, int64_t width) {
  Geometry geometry;
  geometry.threads = program.is_batched ? kUsualThreads
                                        : std::clamp(powerAbove(share.items) * width, kWarp,
                                                     std::max(kUsualThreads, width));
  share.row_bits = bitsOf(width);
  share.slot_bits = bitsOf(geometry.threads / width);
  geometry.blocks = ceilDiv(share.items, geometry.threads / width) * share.parts;
  const Kernel& kernel = program.kernel;
  if (kernel.count(Op::Reduce) + kernel.count(Op::Scan) + kernel.count(Op::Spill) > 0) {
    geometry.shared_bytes = geometry.threads * kExchangeBytes;
  }
  geometry.share = share;
  return geometry;
}

}  // namespace

std::vector<Divisor> divisorsOf(const Program& program, IntSpan extents) {
  std::vector<Divisor> divisors;
  for (int32_t loop = 0; loop < program.kernel.rank(); ++loop) {
    const int64_t unit = loop == program.kernel.laneLoop() ? program.lanes : 1;
    Divisor& divisor = divisors.emplace_back(ceilDiv(extents[loop], unit), 0, 0);
    if (program.has_wide_indices) continue;
    const int64_t power = powerAbove(divisor.count);
    divisor.shift = static_cast<uint32_t>(bitsOf(power));
    divisor.magic = static_cast<uint32_t>((((power - divisor.count) << 32) / divisor.count) + 1);
  }
  return divisors;
}

Geometry layOut(const Program& program, std::span<const Divisor> loops, bool is_deterministic) {
  const Kernel& kernel = program.kernel;
  Share share;
  for (int32_t loop = 0; loop < kernel.rank(); ++loop) {
    (loop < kernel.outer_rank ? share.items : share.row_steps) *= loops[loop].count;
  }
  const bool is_serial = kernel.inner_rank == 0 || keepsOrder(program, is_deterministic);
  const int64_t width = is_serial ? 1 : widthOf(program, share.items, share.row_steps);
  const int64_t turns = ceilDiv(share.row_steps, width);
  share.turns = ceilDiv(turns, is_serial ? 1 : partsOf(program, share.items * width, turns));
  share.part_steps = share.turns * width;
  share.parts = ceilDiv(share.row_steps, share.part_steps);

  Geometry geometry = geometryOf(program, share, width);
  if (share.parts > 1) {
    geometry.partial_bytes = kernel.count(Op::Reduce) * share.parts * share.items *
                             (kernel.lanes_are_outer ? program.lanes : 1) * kPartialBytes;
  }
  const int64_t spilled = kernel.count(Op::Spill) * share.turns * geometry.threads * program.lanes *
                          program.spilledLaneBytes();
  if (geometry.shared_bytes + spilled <= kMaxSharedBytes) {
    geometry.shared_bytes += spilled;
  } else {
    geometry.row_bytes = geometry.blocks * spilled;
  }
  return geometry;
}

Geometry layOutCombination(const Program& program, const Geometry& split) {
  const Share share{
      .items = split.share.items, .row_steps = 0, .finished_parts = split.share.parts};
  return geometryOf(program, share, widthOf(program, share.items, share.finished_parts));
}

}  // namespace weft::cuda
