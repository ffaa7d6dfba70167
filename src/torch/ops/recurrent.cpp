// On an outside device, PyTorch hands the gates of LSTM and GRU cells to these operators, which
// have no CPU kernel to fall back on. They are composed of others, and fuse like those.

#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/TracerMode.h>
#include <ATen/ops/_thnn_fused_lstm_cell.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/gru_cell_native.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/lstm_cell_native.h>
#include <ATen/ops/lstm_native.h>
#include <ATen/ops/stack.h>
#include <torch/csrc/autograd/forward_grad.h>

#include "torch/dispatch/autocast.h"
#include "torch/ops/composites.h"

namespace weft::aten {
namespace {

using OptionalTensor = std::optional<Tensor>;

bool isGiven(const OptionalTensor& tensor) { return tensor && tensor->defined(); }
Tensor plus(const Tensor& sum, const OptionalTensor& term) {
  return isGiven(term) ? sum + *term : sum;
}
/// Under autocast, a bias has not been cast with the product that it belongs to.
Tensor biased(const Tensor& gates, const OptionalTensor& bias) {
  return isGiven(bias) ? gates + bias->to(gates.scalar_type()) : gates;
}
Tensor sigmoidSlope(const Tensor& y) { return y * (1 - y); }
Tensor tanhSlope(const Tensor& y) { return 1 - y * y; }

void checkGates(const Tensor& input_gates, const Tensor& hidden_gates, const Tensor& state,
                int64_t count) {
  TORCH_CHECK(state.dim() == 2 &&
                  input_gates.sym_sizes().equals({state.sym_size(0), state.sym_size(1) * count}) &&
                  hidden_gates.sym_sizes() == input_gates.sym_sizes(),
              "a recurrent cell with a state of size ", state.sym_sizes(), " got gates of sizes ",
              input_gates.sym_sizes(), " and ", hidden_gates.sym_sizes());
}

/// The workspace holds the four activated gates.
std::tuple<Tensor, Tensor, Tensor> lstmCell(const Tensor& input_gates, const Tensor& hidden_gates,
                                            const Tensor& cell, const OptionalTensor& input_bias,
                                            const OptionalTensor& hidden_bias) {
  checkGates(input_gates, hidden_gates, cell, 4);
  const auto gates =
      (biased(input_gates, input_bias) + biased(hidden_gates, hidden_bias)).chunk(4, 1);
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
  const Tensor hidden = plus(next.new_zeros(next.sizes()), grad_hidden);
  const Tensor squashed = next.tanh();
  const Tensor total = plus(hidden * gates[3] * tanhSlope(squashed), grad_next);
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
  const auto inputs = biased(input_gates, input_bias).chunk(3, 1);
  const auto hiddens = biased(hidden_gates, hidden_bias).chunk(3, 1);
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

/// The gradients above are quick to record, but serve only real numbers in reverse mode. Otherwise
/// autograd, and whatever traces or transforms the program, is shown the operators of the cell.
void differentiableCell(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const Arguments arguments = torch::jit::last(*stack, op.schema().arguments().size());
  const auto is_unusual = [](const c10::IValue& value) {
    return value.isTensor() && value.toTensor().defined() &&
           (value.toTensor().is_complex() || at::isTensorSubclassLike(value.toTensor()));
  };
  const bool is_shown = std::ranges::any_of(arguments, is_unusual) ||
                        torch::autograd::ForwardADLevel::try_get_by_idx(0) != nullptr;
  op.callBoxedForDispatchKey(is_shown ? c10::DispatchKey::PrivateUse1 : c10::DispatchKey::Autograd,
                             *stack);
}

template <typename Function>
void addCell(OperatorTable& table, const char* name, Function function) {
  table.library().impl(name, function);
  makeLibrary("aten", c10::DispatchKey::AutogradPrivateUse1)
      .impl(name, torch::CppFunction::makeFromBoxedFunction<differentiableCell>());
  // `torch.export` takes apart what has a kernel under this key.
  makeLibrary("aten", c10::DispatchKey::CompositeImplicitAutograd).impl(name, function);
}

// `torch.jit.trace` records no cell, but the operators that it calls. The CPU and ONNX have no
// fused ones.

std::tuple<Tensor, Tensor> traceableLstmCell(const Tensor& input, at::TensorList state,
                                             const Tensor& input_weight,
                                             const Tensor& hidden_weight,
                                             const OptionalTensor& input_bias,
                                             const OptionalTensor& hidden_bias) {
  if (!at::tracer::impl::is_dispatch_enabled() || state.size() != 2)
    return at::native::lstm_cell(input, state, input_weight, hidden_weight, input_bias,
                                 hidden_bias);
  const auto [hidden, cell, workspace] =
      lstmCell(at::linear(input, input_weight, input_bias),
               at::linear(state[0], hidden_weight, hidden_bias), state[1], {}, {});
  return {hidden, cell};
}

Tensor traceableGruCell(const Tensor& input, const Tensor& state, const Tensor& input_weight,
                        const Tensor& hidden_weight, const OptionalTensor& input_bias,
                        const OptionalTensor& hidden_bias) {
  if (!at::tracer::impl::is_dispatch_enabled())
    return at::native::gru_cell(input, state, input_weight, hidden_weight, input_bias, hidden_bias);
  return std::get<0>(gruCell(at::linear(input, input_weight, input_bias),
                             at::linear(state, hidden_weight, hidden_bias), state, {}, {}));
}

bool isOneDnnAble(const char* question) {
  const auto op = c10::Dispatcher::singleton().findSchema({question, ""});
  torch::jit::Stack answer;
  if (op) op->callBoxed(answer);
  return op && answer[0].toBool();
}

/// Whether eager would hand a plain LSTM to oneDNN, for which autocast casts the states too.
bool isCastWhole(const Tensor& input) {
  if (!at::globalContext().userEnabledMkldnn()) return false;
  switch (input.scalar_type()) {
    case at::kFloat: return true;
    case at::kBFloat16: return isOneDnnAble("mkldnn::_is_mkldnn_bf16_supported");
    case at::kHalf:
      return !at::GradMode::is_enabled() && isOneDnnAble("mkldnn::_is_mkldnn_fp16_supported");
    default: return false;
  }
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
  const Tensor recurrent = weights[1].t().to(steps[0].scalar_type());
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
  const bool is_plain = input.dim() == 3 && input.sym_numel() > 0 && layers > 0 &&
                        state.size() == 2 && std::ssize(weights) == layers * directions * each &&
                        state[0].dim() == 3 && state[0].sym_sizes() == state[1].sym_sizes() &&
                        state[0].sym_size(0) == layers * directions;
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
  const std::optional<at::ScalarType> narrow = autocastType();
  const bool is_cast = narrow && isCastWhole(input);
  const auto result = [&](const Tensor& tensor) { return is_cast ? tensor.to(*narrow) : tensor; };
  return {batch_first ? result(sequence).transpose(0, 1) : result(sequence),
          result(at::stack(hiddens)), result(at::stack(cells))};
}

}  // namespace

void addRecurrent(OperatorTable& table) {
  replaceComposite(table, "lstm.input", TORCH_FN(lstm));
  replaceComposite(table, "lstm_cell", TORCH_FN(traceableLstmCell));
  replaceComposite(table, "gru_cell", TORCH_FN(traceableGruCell));
  addCell(table, "_thnn_fused_lstm_cell", TORCH_FN(lstmCell));
  table.library().impl("_thnn_fused_lstm_cell_backward_impl", TORCH_FN(lstmCellBackward));
  addCell(table, "_thnn_fused_gru_cell", TORCH_FN(gruCell));
  table.library().impl("_thnn_fused_gru_cell_backward", TORCH_FN(gruCellBackward));
}

}  // namespace weft::aten
