// Whole LSTM, GRU and RNN layers, padded and packed, as loops. What a loop cannot serve is composed
// of cells, as PyTorch does.

#include <ATen/Context.h>
#include <ATen/TensorOperators.h>
#include <ATen/TracerMode.h>
#include <ATen/ops/_thnn_fused_lstm_cell.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <ATen/ops/gru_native.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/lstm_native.h>
#include <ATen/ops/rnn_relu_native.h>
#include <ATen/ops/rnn_tanh_native.h>
#include <ATen/ops/stack.h>
#include <torch/csrc/autograd/forward_grad.h>

#include "torch/device/selection.h"
#include "torch/dispatch/autocast.h"
#include "torch/ops/composites.h"
#include "torch/ops/packed_sequences.h"
#include "torch/ops/recurrence.h"

namespace weft::aten {
namespace {

using at::TensorList;
using ThreeTensors = std::tuple<Tensor, Tensor, Tensor>;
using TwoTensors = std::tuple<Tensor, Tensor>;

/// The arguments that all these operators have after their input.
struct Network {
  /// Computes one direction of one layer.
  using Runner = std::function<Recurrence::Outputs(const Tensor& input, TensorList states,
                                                   TensorList weights, bool is_reversed)>;

  const Cell& cell;
  /// Each has a row for each direction of each layer.
  TensorList states;
  TensorList weights;
  bool has_biases;
  int64_t layers;
  double dropout;
  bool training;
  bool bidirectional;

  int64_t directions() const { return bidirectional ? 2 : 1; }
  int64_t runCount() const { return layers * directions(); }
  TensorList weightsOf(int64_t run) const {
    const size_t each = weights.size() / runCount();
    return weights.slice(run * each, each);
  }

  /// Whether all sizes agree. If not, PyTorch raises its error.
  bool fits(int64_t batch, int64_t features) const {
    const auto has_rows = [&](const Tensor& state) {
      return state.dim() == 3 && state.size(0) == runCount() && state.size(1) == batch;
    };
    if (layers < 1 || states.size() != cell.state_count || !std::ranges::all_of(states, has_rows))
      return false;
    const int64_t outputs = states[0].size(2);
    const int64_t hidden = states.back().size(2);
    const int64_t gates = cell.gate_count * hidden;
    std::vector<Ints> expected;
    for (int64_t run = 0; run < runCount(); ++run) {
      expected.push_back({gates, run < directions() ? features : directions() * outputs});
      expected.push_back({gates, outputs});
      if (has_biases) expected.insert(expected.end(), 2, {gates});
      if (outputs != hidden) expected.push_back({outputs, hidden});
    }
    return std::ranges::equal(weights, expected, [](const Tensor& weight, const Ints& sizes) {
      return weight.sizes() == sizes;
    });
  }

  /// Whatever traces or transforms the program is shown the operators of each cell.
  bool suitsLoops(const Tensor& input) const {
    const auto is_like_input = [&](const Tensor& tensor) {
      return isPlainValue(tensor) && tensor.dtype() == input.dtype() &&
             tensor.device() == input.device();
    };
    return capabilities().runs_control_flow && !autocastType() &&
           !at::tracer::impl::is_dispatch_enabled() &&
           !c10::impl::tls_is_dispatch_key_included(
               c10::DispatchKey::FuncTorchDynamicLayerBackMode) &&
           torch::autograd::ForwardADLevel::try_get_by_idx(0) == nullptr &&
           input.is_floating_point() &&
           std::ranges::all_of(joined({input, states, weights}), is_like_input);
  }

  /// Returns the last layer's sequence, and the last states.
  Tensors run(Tensor sequence, const Runner& runner) const {
    std::vector<Tensors> last_states(states.size());
    for (int64_t layer = 0; layer < layers; ++layer) {
      if (layer > 0 && training && dropout != 0) sequence = at::dropout(sequence, dropout, true);
      Tensors outputs;
      for (int64_t run = layer * directions(); run < (layer + 1) * directions(); ++run) {
        Tensors first;
        for (const Tensor& state : states) first.push_back(state[run]);
        const Recurrence::Outputs done = runner(sequence, first, weightsOf(run), !outputs.empty());
        outputs.push_back(done.sequence);
        for (size_t i = 0; i < states.size(); ++i) last_states[i].push_back(done.states[i]);
      }
      sequence = bidirectional ? at::cat(outputs, -1) : outputs[0];
    }
    Tensors results{sequence};
    for (const Tensors& each : last_states) results.push_back(at::stack(each));
    return results;
  }

  Tensors runPadded(const Tensor& input, bool batch_first, const Runner& runner) const {
    Tensors results = run(batch_first ? input.transpose(0, 1) : input, runner);
    if (batch_first) results[0] = results[0].transpose(0, 1);
    return results;
  }

  std::optional<Tensors> loopOverPadded(const Tensor& input, bool batch_first) const {
    if (!suitsLoops(input) || input.dim() != 3 ||
        !fits(input.size(batch_first ? 0 : 1), input.size(2))) {
      return std::nullopt;
    }
    return runPadded(input, batch_first,
                     [&](const Tensor& sequence, TensorList first, TensorList own, bool reverses) {
                       return Recurrence{&cell, reverses}(sequence, first, own);
                     });
  }

  std::optional<Tensors> loopOverPacked(const Tensor& data, const Tensor& batch_sizes) const {
    if (!suitsLoops(data) || data.dim() != 2) return std::nullopt;
    const std::optional<Ints> batches = batchSizesIn(batch_sizes, data.size(0));
    if (!batches || !fits(batches->front(), data.size(1))) return std::nullopt;
    const std::vector<PaddedSteps> stretches = cutIntoStretches(*batches, data.device());
    return run(data, [&](const Tensor& rows, TensorList first, TensorList own, bool reverses) {
      Tensors current = first.vec();
      Tensors outputs(stretches.size());
      for (size_t done = 0; done < stretches.size(); ++done) {
        const size_t number = reverses ? stretches.size() - 1 - done : done;
        const PaddedSteps& stretch = stretches[number];
        Tensors active;
        for (const Tensor& state : current) active.push_back(state.slice(0, 0, stretch.batch));
        const auto [sequence, next] =
            Recurrence{&cell, reverses, stretch.mask}(stretch.padded(rows), active, own);
        outputs[number] = stretch.packed(sequence);
        for (size_t i = 0; i < current.size(); ++i)
          current[i] = at::cat({next[i], current[i].slice(0, stretch.batch)});
      }
      return Recurrence::Outputs{at::cat(outputs), current};
    });
  }
};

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

/// PyTorch's own composition multiplies the input one step at a time on an outside device. Here
/// that is one large product, and so are its gradients.
Recurrence::Outputs runLstmCells(const Tensor& input, TensorList states, TensorList weights,
                                 bool is_reversed) {
  const std::optional<Tensor> bias =
      weights.size() > 2 ? std::optional(weights[2] + weights[3]) : std::nullopt;
  Tensors steps = at::linear(input, weights[0], bias).unbind();
  const Tensor recurrent = weights[1].t().to(steps[0].scalar_type());
  Tensor hidden = states[0];
  Tensor cell = states[1];
  for (size_t i = 0; i < steps.size(); ++i) {
    Tensor& step = steps[is_reversed ? steps.size() - 1 - i : i];
    std::tie(hidden, cell, std::ignore) =
        at::_thnn_fused_lstm_cell(step, hidden.mm(recurrent), cell);
    step = hidden;
  }
  return {at::stack(steps), {hidden, cell}};
}

std::optional<Tensors> composeLstm(const Network& network, const Tensor& input, bool batch_first) {
  const TensorList states = network.states;
  const bool is_plain =
      input.dim() == 3 && input.sym_numel() > 0 && network.layers > 0 && states.size() == 2 &&
      std::ssize(network.weights) == network.runCount() * (network.has_biases ? 4 : 2) &&
      states[0].dim() == 3 && states[0].sym_sizes() == states[1].sym_sizes() &&
      states[0].sym_size(0) == network.runCount();
  if (!is_plain) return std::nullopt;
  Tensors results = network.runPadded(input, batch_first, runLstmCells);
  if (const std::optional<at::ScalarType> narrow = autocastType(); narrow && isCastWhole(input)) {
    for (Tensor& result : results) result = result.to(*narrow);
  }
  return results;
}

ThreeTensors paddedLstm(const Tensor& input, TensorList states, TensorList weights, bool has_biases,
                        int64_t layers, double dropout, bool training, bool bidirectional,
                        bool batch_first) {
  const Network network{kLstmCell, states,  weights,  has_biases,
                        layers,    dropout, training, bidirectional};
  std::optional<Tensors> results = network.loopOverPadded(input, batch_first);
  if (!results) results = composeLstm(network, input, batch_first);
  if (results) return {(*results)[0], (*results)[1], (*results)[2]};
  return at::native::lstm(input, states, weights, has_biases, layers, dropout, training,
                          bidirectional, batch_first);
}

ThreeTensors packedLstm(const Tensor& data, const Tensor& batch_sizes, TensorList states,
                        TensorList weights, bool has_biases, int64_t layers, double dropout,
                        bool training, bool bidirectional) {
  const Network network{kLstmCell, states,  weights,  has_biases,
                        layers,    dropout, training, bidirectional};
  if (const std::optional<Tensors> results = network.loopOverPacked(data, batch_sizes))
    return {(*results)[0], (*results)[1], (*results)[2]};
  return at::native::lstm(data, batch_sizes, states, weights, has_biases, layers, dropout, training,
                          bidirectional);
}

using PaddedLayers = TwoTensors(const Tensor&, const Tensor&, TensorList, bool, int64_t, double,
                                bool, bool, bool);
using PackedLayers = TwoTensors(const Tensor&, const Tensor&, const Tensor&, TensorList, bool,
                                int64_t, double, bool, bool);

template <const Cell& Kind, PaddedLayers* Native>
TwoTensors paddedLayers(const Tensor& input, const Tensor& state, TensorList weights,
                        bool has_biases, int64_t layers, double dropout, bool training,
                        bool bidirectional, bool batch_first) {
  const Network network{Kind, state, weights, has_biases, layers, dropout, training, bidirectional};
  if (const std::optional<Tensors> results = network.loopOverPadded(input, batch_first))
    return {(*results)[0], (*results)[1]};
  return Native(input, state, weights, has_biases, layers, dropout, training, bidirectional,
                batch_first);
}

template <const Cell& Kind, PackedLayers* Native>
TwoTensors packedLayers(const Tensor& data, const Tensor& batch_sizes, const Tensor& state,
                        TensorList weights, bool has_biases, int64_t layers, double dropout,
                        bool training, bool bidirectional) {
  const Network network{Kind, state, weights, has_biases, layers, dropout, training, bidirectional};
  if (const std::optional<Tensors> results = network.loopOverPacked(data, batch_sizes))
    return {(*results)[0], (*results)[1]};
  return Native(data, batch_sizes, state, weights, has_biases, layers, dropout, training,
                bidirectional);
}

}  // namespace

void addRecurrentLayers(OperatorTable& table) {
  using namespace at::native;
  replaceComposite(table, "lstm.input", paddedLstm);
  replaceComposite(table, "lstm.data", packedLstm);
  replaceComposite(table, "gru.input", paddedLayers<kGruCell, gru>);
  replaceComposite(table, "gru.data", packedLayers<kGruCell, gru>);
  replaceComposite(table, "rnn_tanh.input", paddedLayers<kTanhCell, rnn_tanh>);
  replaceComposite(table, "rnn_tanh.data", packedLayers<kTanhCell, rnn_tanh>);
  replaceComposite(table, "rnn_relu.input", paddedLayers<kReluCell, rnn_relu>);
  replaceComposite(table, "rnn_relu.data", packedLayers<kReluCell, rnn_relu>);
}

}  // namespace weft::aten
