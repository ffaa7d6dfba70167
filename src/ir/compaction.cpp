#include "ir/compaction.h"

#include <array>

namespace weft {
namespace {

constexpr int64_t kBlockLength = 1024;
/// In elements: keeps the places that two blocks discard into on different cache lines.
constexpr int64_t kDiscardStride = 8;

/// Always padded, and to several blocks, so that all lengths share their kernels.
Expr inBlocks(Expr flags) {
  constexpr int64_t kMinBlocks = 5;
  const int64_t length = product(flags.sizes());
  const int64_t blocks = std::max((length / kBlockLength) + 1, kMinBlocks);
  const Expr line = inMemory(withoutReshapes(flags)).reshape(Ints{length});
  return pad(line, flags.constant(0), Ints{blocks * kBlockLength}, Ints{0})
      .reshape(Ints{blocks, kBlockLength});
}

}  // namespace

Expr countsOfBlocks(Expr flags) {
  return sum(inBlocks(flags).to(DType::I32), dimBit(1)).to(DType::I64);
}

Expr positionsOfFlags(Expr flags, Expr counts_of_blocks, int64_t total) {
  const Expr rows = inBlocks(flags);
  const Ints sizes = rows.sizes();
  const int64_t blocks = sizes[0];
  Graph& graph = flags.graph();
  const Expr block = coordinate(graph, sizes, 0);
  const Expr before = scan(Op::Add, counts_of_blocks, 0) - counts_of_blocks;
  const Expr rank = scan(Op::Add, rows.to(DType::I32), 1).to(DType::I64) - 1;

  // A scatter's rows run in parallel if they start at different places, so row `b` starts at `b`
  // and takes that off its indices. The first `blocks` elements make room for this, and the flags
  // that are clear go past the positions.
  const auto size = [&](int64_t value) {
    return view(iota(graph, Ints{value + 1}), {{}, {}, value}, DType::I64);
  };
  const Expr place = where(rows, before + rank, size(total) + (block * kDiscardStride));
  const int64_t extent = total + ((kDiscardStride + 1) * blocks);
  const std::array index{Index{place + size(blocks) - block, {extent, 1}}};
  const Expr all = scatter(empty(graph, DType::I64, Ints{extent + blocks}), {sizes, {1, 0}}, index,
                           iota(graph, sizes), kOverwrite);
  return view(all, {{total}, {1}, blocks}, DType::I64);
}

Expr runOfEach(int64_t length, Expr starts) {
  // An empty run may start at the very end.
  const std::array start{Index{starts, {length + 1, 1}}};
  const Expr marks = scatter(starts.constant(0).expand(Ints{length + 1}), {starts.sizes(), {0}},
                             start, starts.constant(1), Op::Add);
  return scan(Op::Add, view(marks, {{length}, {1}}, DType::I64), 0) - 1;
}

}  // namespace weft
