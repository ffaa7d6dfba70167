#include "targets/cpu/tiles/score_kernel.h"

#include "ir/attention.h"
#include "passes/pipeline.h"

namespace weft::cpu {

ScoreKernel::ScoreKernel(KernelCache& cache, DType type, bool has_mask, bool is_backward)
    : element_bytes_(byteSize(type)) {
  // Sizes are arguments, so any that fall in no special class will do.
  constexpr int64_t kSide = 64;
  Graph graph;
  std::vector<NodeId> outputs;
  const auto input = [&](MatrixView Block::* matrix, int64_t columns) {
    bindings_.push_back({graph.add(Op::Input, type, Ints{kSide, columns}, {}, Ints{0}), matrix});
    return Expr(graph, bindings_.back().node);
  };
  const auto output = [&](MatrixView Block::* matrix, Expr value) {
    bindings_.push_back({value.id(), matrix});
    outputs.push_back(value.id());
  };

  const Expr scale(graph, graph.add(Op::Scalar, type, {}, {}, Ints{0}));
  Expr x = input(&Block::scores, kSide) * scale;
  if (has_mask) x = x + input(&Block::mask, kSide);
  if (is_backward) {
    const Expr probability = exp(x - input(&Block::log_sums, 1));
    output(&Block::scores, probability);
    output(&Block::grads,
           probability * (input(&Block::grads, kSide) - input(&Block::dots, 1)) * scale);
  } else {
    const auto [probability, log_sum] = softmaxOfScores(x);
    output(&Block::scores, probability);
    output(&Block::log_sums, log_sum);
  }

  const Schedule steps = schedule(graph, outputs);
  ensure(steps.steps.size() == 1, "a softmax is one kernel");
  kernel_.emplace(cache, steps.steps[0].group);
  node_count_ = graph.size();
}

void ScoreKernel::run(const Block& block, int64_t rows, int64_t columns, int64_t scale) const {
  std::vector<std::byte*> addresses(node_count_);
  Ints row_strides(node_count_);
  for (const auto& [node, matrix] : bindings_) {
    addresses[node] = (block.*matrix).data;
    row_strides[node] = (block.*matrix).row_stride / element_bytes_;
  }
  kernel_->run(addresses, {&scale, 1}, {0, rows}, {0, columns}, row_strides);
}

}  // namespace weft::cpu
