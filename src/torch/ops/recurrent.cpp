// On an outside device, PyTorch hands the gates of LSTM and GRU cells to these operators, which
// have no CPU kernel to fall back on. They are composed of others, and fuse like those.

#include <ATen/TensorOperators.h>
#include <ATen/ops/_thnn_fused_lstm_cell.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/lstm_native.h>
#include <ATen/ops/stack.h>

#include "torch/ops/composites.h"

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

struct LstmRun {
  Tensor outputs;
  Tensor hidden;
  Tensor cell;
};

/// One direction of one layer. `weights` are the input's and the state's, and then any biases.
LstmRun runLstmLayer(const Tensor& input, Tensor hidden, Tensor cell, at::TensorList weights,
                     bool reversed) {
  const OptionalTensor bias =
      weights.size() > 2 ? OptionalTensor(weights[2] + weights[3]) : std::nullopt;
  std::vector<Tensor> steps = at::linear(input, weights[0], bias).unbind();
  const Tensor recurrent = weights[1].t();
  for (size_t i = 0; i < steps.size(); ++i) {
    Tensor& step = steps[reversed ? steps.size() - 1 - i : i];
    std::tie(hidden, cell, std::ignore) =
        at::_thnn_fused_lstm_cell(step, hidden.mm(recurrent), cell);
    step = hidden;
  }
  return {at::stack(steps), hidden, cell};
}

/// PyTorch's own composition multiplies the input one step at a time on an outside device. Here
/// that is one large product for each layer, and so are its gradients.
std::tuple<Tensor, Tensor, Tensor> lstm(const Tensor& input, at::TensorList state,
                                        at::TensorList weights, bool has_biases, int64_t layers,
                                        double dropout, bool training, bool bidirectional,
                                        bool batch_first) {
  const int64_t directions = bidirectional ? 2 : 1;
  const int64_t each = has_biases ? 4 : 2;
  const bool is_plain = input.dim() == 3 && input.numel() > 0 && layers > 0 && state.size() == 2 &&
                        std::ssize(weights) == layers * directions * each && state[0].dim() == 3 &&
                        state[0].sizes() == state[1].sizes() &&
                        state[0].size(0) == layers * directions;
  if (!is_plain) {
    return at::native::lstm(input, state, weights, has_biases, layers, dropout, training,
                            bidirectional, batch_first);
  }
  Tensor sequence = batch_first ? input.transpose(0, 1) : input;
  std::vector<Tensor> hiddens;
  std::vector<Tensor> cells;
  for (int64_t layer = 0; layer < layers; ++layer) {
    if (layer > 0 && training && dropout != 0) sequence = at::dropout(sequence, dropout, true);
    std::vector<Tensor> outputs;
    for (int64_t run = layer * directions; run < (layer + 1) * directions; ++run) {
      const LstmRun done = runLstmLayer(sequence, state[0][run], state[1][run],
                                        weights.slice(run * each, each), !outputs.empty());
      outputs.push_back(done.outputs);
      hiddens.push_back(done.hidden);
      cells.push_back(done.cell);
    }
    sequence = bidirectional ? at::cat(outputs, 2) : outputs[0];
  }
  return {batch_first ? sequence.transpose(0, 1) : sequence, at::stack(hiddens), at::stack(cells)};
}

}  // namespace

void addRecurrent(OperatorTable& table) {
  replaceComposite(table, "lstm.input", TORCH_FN(lstm));
  table.library().impl("_thnn_fused_lstm_cell", TORCH_FN(lstmCell));
  table.library().impl("_thnn_fused_lstm_cell_backward_impl", TORCH_FN(lstmCellBackward));
  table.library().impl("_thnn_fused_gru_cell", TORCH_FN(gruCell));
  table.library().impl("_thnn_fused_gru_cell_backward", TORCH_FN(gruCellBackward));
}

}  // namespace weft::aten
