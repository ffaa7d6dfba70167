// On an outside device, PyTorch hands the gates of LSTM and GRU cells to these operators, which
// have no CPU kernel to fall back on. They are composed of others, and fuse like those.

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>

#include "torch/operator_table.h"

namespace weft::aten {
namespace {

using OptionalTensor = std::optional<Tensor>;

bool isGiven(const OptionalTensor& tensor) { return tensor && tensor->defined(); }
Tensor withBias(const Tensor& gates, const OptionalTensor& bias) {
  return isGiven(bias) ? gates + bias.value_or(Tensor()) : gates;
}
Tensor sigmoidSlope(const Tensor& y) { return y * (1 - y); }
Tensor tanhSlope(const Tensor& y) { return 1 - y * y; }

void checkGates(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& state,
                int64_t count) {
  TORCH_CHECK(state.dim() == 2 &&
                  input_gates.sizes().equals({state.size(0), count * state.size(1)}) &&
                  hidden_gates.sizes() == input_gates.sizes(),
              "a recurrent cell with a state of size ", state.sizes(), " got gates of sizes ",
              input_gates.sizes(), " and ", hidden_gates.sizes());
}

/// The workspace holds the four activated gates.
std::tuple<Tensor, Tensor, Tensor> lstmCell(const Tensor& input_gates, const Tensor& hidden_gates,
                                            const Tensor& cell, const OptionalTensor& input_bias,
                                            const OptionalTensor& hidden_bias) {
  checkGates(input_gates, hidden_gates, cell, 4);
  const auto gates =
      (withBias(input_gates, input_bias) + withBias(hidden_gates, hidden_bias)).chunk(4, 1);
  const Tensor in = gates[0].sigmoid();
  const Tensor forget = gates[1].sigmoid();
  const Tensor candidate = gates[2].tanh();
  const Tensor out = gates[3].sigmoid();
  const Tensor next = forget * cell + in * candidate;
  return {out * next.tanh(), next, at::cat({in, forget, candidate, out}, 1)};
}

std::tuple<Tensor, Tensor, Tensor> lstmCellBackward(const OptionalTensor& grad_hidden,
                                                    const OptionalTensor& grad_next,
                                                    const Tensor& cell, const Tensor& next,
                                                    const Tensor& workspace, bool has_bias) {
  if (!isGiven(grad_hidden) && !isGiven(grad_next)) return {};
  const auto gates = workspace.chunk(4, 1);
  const Tensor hidden = withBias(next.new_zeros(next.sizes()), grad_hidden);
  const Tensor squashed = next.tanh();
  const Tensor total = withBias(hidden * gates[3] * tanhSlope(squashed), grad_next);
  const Tensor grad_gates =
      at::cat({total * gates[2] * sigmoidSlope(gates[0]), total * cell * sigmoidSlope(gates[1]),
               total * gates[0] * tanhSlope(gates[2]), hidden * squashed * sigmoidSlope(gates[3])},
              1);
  return {grad_gates, total * gates[1], has_bias ? grad_gates.sum(0) : Tensor()};
}

/// The workspace holds the three activated gates, the state, and the state's part of the candidate.
std::tuple<Tensor, Tensor> gruCell(const Tensor& input_gates, const Tensor& hidden_gates,
                                   const Tensor& state, const OptionalTensor& input_bias,
                                   const OptionalTensor& hidden_bias) {
  checkGates(input_gates, hidden_gates, state, 3);
  const auto inputs = withBias(input_gates, input_bias).chunk(3, 1);
  const auto hiddens = withBias(hidden_gates, hidden_bias).chunk(3, 1);
  const Tensor reset = (inputs[0] + hiddens[0]).sigmoid();
  const Tensor keep = (inputs[1] + hiddens[1]).sigmoid();
  const Tensor candidate = (inputs[2] + reset * hiddens[2]).tanh();
  return {(state - candidate) * keep + candidate,
          at::cat({reset, keep, candidate, state, hiddens[2]}, 1)};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> gruCellBackward(const Tensor& grad,
                                                                   const Tensor& workspace,
                                                                   bool has_bias) {
  const auto saved = workspace.chunk(5, 1);
  const Tensor candidate = grad * (1 - saved[1]) * tanhSlope(saved[2]);
  const Tensor reset = candidate * saved[4] * sigmoidSlope(saved[0]);
  const Tensor keep = grad * (saved[3] - saved[2]) * sigmoidSlope(saved[1]);
  const Tensor inputs = at::cat({reset, keep, candidate}, 1);
  const Tensor hiddens = at::cat({reset, keep, candidate * saved[0]}, 1);
  return {inputs, hiddens, grad * saved[1], has_bias ? inputs.sum(0) : Tensor(),
          has_bias ? hiddens.sum(0) : Tensor()};
}

}  // namespace

void addRecurrent(OperatorTable& table) {
  table.library().impl("_thnn_fused_lstm_cell", TORCH_FN(lstmCell));
  table.library().impl("_thnn_fused_lstm_cell_backward_impl", TORCH_FN(lstmCellBackward));
  table.library().impl("_thnn_fused_gru_cell", TORCH_FN(gruCell));
  table.library().impl("_thnn_fused_gru_cell_backward", TORCH_FN(gruCellBackward));
}

}  // namespace weft::aten
