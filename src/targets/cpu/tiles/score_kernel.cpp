#include "targets/cpu/tiles/score_kernel.h"

#include "ir/coins.h"
#include "passes/pipeline.h"

namespace weft::cpu {

ScoreKernel::ScoreKernel(KernelCache& cache, const Kind& kind) {
  // Sizes are arguments, so any that fall in no special class will do.
  constexpr int64_t kSide = 64;
  const DType type = mathType(kind.heads_type);
  Graph graph;
  std::vector<NodeId> outputs;
  const auto input = [&](MatrixView Block::* matrix, int64_t columns, DType own) {
    bindings_.emplace_back(graph.add(Op::Input, own, Ints{kSide, columns}, {}, Ints{0}), matrix);
    return Expr(graph, bindings_.back().first);
  };
  const auto output = [&](MatrixView Block::* matrix, Expr value) {
    bindings_.emplace_back(value.id(), matrix);
    outputs.push_back(value.id());
  };
  const auto number = [&](size_t offset, DType own) {
    const Ints slot{static_cast<int64_t>(offset / sizeof(int64_t))};
    return Expr(graph, graph.add(Op::Scalar, own, {}, {}, slot));
  };
  std::optional<Expr> kept;
  const auto dropped = [&](Expr value) {
    if (!kind.drops) return value;
    if (!kept) {
      const Expr counter =
          input(&Block::counters, 1, DType::U64) + iota(graph, Ints{1, kSide}).to(DType::U64);
      const Expr bits =
          pointwise(Op::RandomBits, {counter, number(offsetof(Numbers, seed), DType::U64)});
      kept = comesUp(bits, number(offsetof(Numbers, limit), DType::I64)).to(type) *
             number(offsetof(Numbers, factor), type);
    }
    return value * *kept;
  };

  const Expr scale = number(offsetof(Numbers, scale), type);
  Expr x = input(&Block::scores, kSide, type) * scale;
  if (kind.has_mask) x = x + input(&Block::mask, kSide, type);
  if (kind.pass == Pass::Backward) {
    const Expr probability = exp(x - input(&Block::log_sums, 1, type));
    output(&Block::weights, dropped(probability).to(kind.heads_type));
    const Expr grad = dropped(input(&Block::grads, kSide, type));
    output(&Block::score_grads,
           (probability * (grad - input(&Block::dots, 1, type)) * scale).to(kind.heads_type));
  } else {
    const Expr largest = reduce(Op::Max, x, dimBit(1));
    const Expr shift = where(equal(largest, -std::numeric_limits<double>::infinity()), 0, largest);
    const Expr grown = exp(x - shift);
    const Expr total = sum(grown, dimBit(1));
    output(&Block::weights, dropped(grown).to(kind.heads_type));
    if (kind.pass == Pass::Part) {
      output(&Block::largest, largest);
      output(&Block::totals, total);
    } else {
      const Expr divisor = where(equal(total, 0), 1, total);
      output(&Block::scales, 1 / divisor);
      output(&Block::log_sums, shift + log(divisor));
    }
  }
  const Schedule steps = schedule(graph, outputs);
  ensure(steps.steps.size() == 1, "a softmax is one kernel");
  kernel_.emplace(cache, steps.steps[0].group);
  no_addresses_.resize(graph.size());
}

void ScoreKernel::run(const Block& block, int64_t rows, int64_t columns,
                      const Numbers& numbers) const {
  std::array<BlockKernel::Place, sizeof(Block) / sizeof(MatrixView)> places{};
  std::ranges::transform(bindings_, places.begin(), [&](const auto& binding) {
    const MatrixView& matrix = block.*binding.second;
    return BlockKernel::Place{binding.first, matrix.data, matrix.row_stride};
  });
  const auto scalars =
      std::bit_cast<std::array<int64_t, sizeof(Numbers) / sizeof(int64_t)>>(numbers);
  kernel_->run(no_addresses_, scalars, {0, rows}, {0, columns},
               std::span(places).first(bindings_.size()));
}

}  // namespace weft::cpu
