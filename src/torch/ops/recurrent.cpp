// On an outside device, PyTorch hands the gates of LSTM and GRU cells to these operators, which
// have no CPU kernel to fall back on. They are composed of others, and fuse like those.

#include <ATen/TensorOperators.h>
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/TracerMode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/gru_cell_native.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/lstm_cell_native.h>
#include <torch/csrc/autograd/forward_grad.h>

#include "torch/ops/cells.h"
#include "torch/ops/composites.h"

namespace weft::aten {
namespace {

using OptionalTensor = std::optional<Tensor>;

bool isGiven(const OptionalTensor& tensor) { return tensor && tensor->defined(); }
/// Under autocast, a bias has not been cast with the product that it belongs to.
Tensor biased(const Tensor& gates, const OptionalTensor& bias) {
  return isGiven(bias) ? gates + bias->to(gates.scalar_type()) : gates;
}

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
  const auto [next, gates] = kLstmCell.step(biased(input_gates, input_bias),
                                            biased(hidden_gates, hidden_bias), {Tensor(), cell});
  return {next[0], next[1], at::cat(gates, 1)};
}

std::tuple<Tensor, Tensor, Tensor> lstmCellBackward(const OptionalTensor& grad_hidden,
                                                    const OptionalTensor& grad_next,
                                                    const Tensor& cell, const Tensor& next,
                                                    const Tensor& workspace, bool has_bias) {
  if (!isGiven(grad_hidden) && !isGiven(grad_next)) return {};
  const auto or_zeros = [&](const OptionalTensor& grad) {
    return isGiven(grad) ? *grad : next.new_zeros(next.sizes());
  };
  const Cell::Gradients grads = kLstmCell.gradients({or_zeros(grad_hidden), or_zeros(grad_next)},
                                                    {Tensor(), cell}, workspace.chunk(4, 1));
  const Tensor gates = at::cat(grads.input_gates, 1);
  return {gates, grads.states[1], has_bias ? gates.sum(0) : Tensor()};
}

/// The workspace holds the three activated gates, the state, and the state's part of the candidate.
std::tuple<Tensor, Tensor> gruCell(const Tensor& input_gates, const Tensor& hidden_gates,
                                   const Tensor& state, const OptionalTensor& input_bias,
                                   const OptionalTensor& hidden_bias) {
  checkGates(input_gates, hidden_gates, state, 3);
  const auto [next, saved] =
      kGruCell.step(biased(input_gates, input_bias), biased(hidden_gates, hidden_bias), state);
  return {next[0], at::cat({saved[0], saved[1], saved[2], state, saved[3]}, 1)};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> gruCellBackward(const Tensor& grad,
                                                                   const Tensor& workspace,
                                                                   bool has_bias) {
  const auto saved = workspace.chunk(5, 1);
  const Cell::Gradients grads =
      kGruCell.gradients(grad, saved[3], {saved[0], saved[1], saved[2], saved[4]});
  const Tensor inputs = at::cat(grads.input_gates, 1);
  const Tensor hiddens = at::cat(grads.hidden_gates, 1);
  return {inputs, hiddens, grads.states[0], has_bias ? inputs.sum(0) : Tensor(),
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

}  // namespace

void addRecurrent(OperatorTable& table) {
  replaceComposite(table, "lstm_cell", TORCH_FN(traceableLstmCell));
  replaceComposite(table, "gru_cell", TORCH_FN(traceableGruCell));
  addCell(table, "_thnn_fused_lstm_cell", TORCH_FN(lstmCell));
  table.library().impl("_thnn_fused_lstm_cell_backward_impl", TORCH_FN(lstmCellBackward));
  addCell(table, "_thnn_fused_gru_cell", TORCH_FN(gruCell));
  table.library().impl("_thnn_fused_gru_cell_backward", TORCH_FN(gruCellBackward));
}

}  // namespace weft::aten
