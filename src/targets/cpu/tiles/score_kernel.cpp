#include "targets/cpu/tiles/score_kernel.h"

#include "ir/attention.h"
#include "passes/pipeline.h"

namespace weft::cpu {

ScoreKernel::ScoreKernel(KernelCache& cache, DType heads_type, bool has_mask, bool is_backward) {
  // Sizes are arguments, so any that fall in no special class will do.
  constexpr int64_t kSide = 64;
  const DType type = mathType(heads_type);
  Graph graph;
  std::vector<NodeId> outputs;
  const auto input = [&](MatrixView Block::* matrix, int64_t columns) {
    bindings_.emplace_back(graph.add(Op::Input, type, Ints{kSide, columns}, {}, Ints{0}), matrix);
    return Expr(graph, bindings_.back().first);
  };
  const auto output = [&](MatrixView Block::* matrix, Expr value) {
    bindings_.emplace_back(value.id(), matrix);
    outputs.push_back(value.id());
  };
  const Expr scale(graph, graph.add(Op::Scalar, type, {}, {}, Ints{0}));
  Expr x = input(&Block::scores, kSide) * scale;
  if (has_mask) x = x + input(&Block::mask, kSide);
  if (is_backward) {
    const Expr probability = exp(x - input(&Block::log_sums, 1));
    output(&Block::weights, probability.to(heads_type));
    const Expr grad = probability * (input(&Block::grads, kSide) - input(&Block::dots, 1)) * scale;
    output(&Block::score_grads, grad.to(heads_type));
  } else {
    const Softmax softmax = softmaxOfScores(x);
    output(&Block::weights, softmax.weights.to(heads_type));
    output(&Block::scales, softmax.scale);
    output(&Block::log_sums, softmax.log_sum);
  }
  const Schedule steps = schedule(graph, outputs);
  ensure(steps.steps.size() == 1, "a softmax is one kernel");
  kernel_.emplace(cache, steps.steps[0].group);
  no_addresses_.resize(graph.size());
}

void ScoreKernel::run(const Block& block, int64_t rows, int64_t columns, int64_t scale) const {
  std::array<BlockKernel::Place, sizeof(Block) / sizeof(MatrixView)> places{};
  std::ranges::transform(bindings_, places.begin(), [&](const auto& binding) {
    const MatrixView& matrix = block.*binding.second;
    return BlockKernel::Place{binding.first, matrix.data, matrix.row_stride};
  });
  kernel_->run(no_addresses_, {&scale, 1}, {0, rows}, {0, columns},
               std::span(places).first(bindings_.size()));
}

}  // namespace weft::cpu
