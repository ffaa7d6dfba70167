#include "torch/ops/cells.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/threshold_backward.h>

#include <algorithm>

namespace weft::aten {
namespace {

using at::Tensor;
using at::TensorList;

Tensor sigmoidSlope(const Tensor& y) { return y * (1 - y); }
Tensor tanhSlope(const Tensor& y) { return 1 - y * y; }

Tensor nextCellState(const Tensor& cell, TensorList gates) {
  return gates[1] * cell + gates[0] * gates[2];
}

Cell::Step lstmStep(const Tensor& input_gates, const Tensor& hidden_gates, TensorList states) {
  // Added whole, they would be the product's epilogue, which reads the input in narrow blocks.
  Tensors sums = input_gates.chunk(4, 1);
  std::ranges::transform(sums, hidden_gates.chunk(4, 1), sums.begin(),
                         [](const Tensor& input, const Tensor& hidden) { return input + hidden; });
  Tensors gates{sums[0].sigmoid(), sums[1].sigmoid(), sums[2].tanh(), sums[3].sigmoid()};
  const Tensor next = nextCellState(states[1], gates);
  return {{gates[3] * next.tanh(), next}, std::move(gates)};
}

Cell::Gradients lstmGradients(TensorList grads, TensorList states, TensorList gates) {
  const Tensor squashed = nextCellState(states[1], gates).tanh();
  const Tensor total = grads[0] * gates[3] * tanhSlope(squashed) + grads[1];
  const Tensors sums{
      total * gates[2] * sigmoidSlope(gates[0]), total * states[1] * sigmoidSlope(gates[1]),
      total * gates[0] * tanhSlope(gates[2]), grads[0] * squashed * sigmoidSlope(gates[3])};
  return {sums, sums, {Tensor(), total * gates[1]}};
}

Cell::Step gruStep(const Tensor& input_gates, const Tensor& hidden_gates, TensorList states) {
  const Tensors inputs = input_gates.chunk(3, 1);
  const Tensors hiddens = hidden_gates.chunk(3, 1);
  const Tensor reset = (inputs[0] + hiddens[0]).sigmoid();
  const Tensor keep = (inputs[1] + hiddens[1]).sigmoid();
  const Tensor candidate = (inputs[2] + reset * hiddens[2]).tanh();
  return {{(states[0] - candidate) * keep + candidate}, {reset, keep, candidate, hiddens[2]}};
}

Cell::Gradients gruGradients(TensorList grads, TensorList states, TensorList saved) {
  const Tensor candidate = grads[0] * (1 - saved[1]) * tanhSlope(saved[2]);
  const Tensor reset = candidate * saved[3] * sigmoidSlope(saved[0]);
  const Tensor keep = grads[0] * (states[0] - saved[2]) * sigmoidSlope(saved[1]);
  return {{reset, keep, candidate}, {reset, keep, candidate * saved[0]}, {grads[0] * saved[1]}};
}

template <bool IsRelu>
Cell::Step simpleStep(const Tensor& input_gates, const Tensor& hidden_gates,
                      TensorList /*states*/) {
  const Tensor sum = input_gates + hidden_gates;
  const Tensor next = IsRelu ? sum.relu() : sum.tanh();
  return {{next}, {next}};
}

template <bool IsRelu>
Cell::Gradients simpleGradients(TensorList grads, TensorList /*states*/, TensorList next) {
  const Tensor sum =
      IsRelu ? at::threshold_backward(grads[0], next[0], 0) : grads[0] * tanhSlope(next[0]);
  return {{sum}, {sum}, {Tensor()}};
}

}  // namespace

const Cell kLstmCell{"lstm", "lstm_backward", 4, 2, true, lstmStep, lstmGradients};
const Cell kGruCell{"gru", "gru_backward", 3, 1, false, gruStep, gruGradients};
const Cell kTanhCell{"rnn_tanh",        "rnn_tanh_backward",   1, 1, true,
                     simpleStep<false>, simpleGradients<false>};
const Cell kReluCell{"rnn_relu",       "rnn_relu_backward",  1, 1, true,
                     simpleStep<true>, simpleGradients<true>};

}  // namespace weft::aten
