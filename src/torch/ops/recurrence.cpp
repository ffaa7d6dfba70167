#include "torch/ops/recurrence.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/where.h>
#include <torch/csrc/autograd/custom_function.h>

namespace weft::aten {
namespace {

using at::Tensor;
using at::TensorList;

/// Hands out a list from its front.
class TensorQueue {
 public:
  explicit TensorQueue(TensorList tensors) : rest_(tensors) {}

  TensorList take(size_t count) { return std::exchange(rest_, rest_.slice(count)).slice(0, count); }
  const Tensor& take() { return take(1)[0]; }
  Tensor takeIf(bool is_there) { return is_there ? take() : Tensor(); }
  TensorList takeAllBut(size_t count) { return take(rest_.size() - count); }

 private:
  TensorList rest_;
};

/// The differentiable arguments of a Recurrence. What a layer lacks is undefined.
struct LayerArguments {
  LayerArguments(const Cell& cell, TensorList all) {
    TensorQueue queue(all);
    input = queue.take();
    states = queue.take(cell.state_count).vec();
    const size_t weights = all.size() - 1 - states.size();
    input_weight = queue.take();
    hidden_weight = queue.take();
    input_bias = queue.takeIf(weights >= 4);
    hidden_bias = queue.takeIf(weights >= 4);
    projection = queue.takeIf(weights % 2 == 1);
  }

  Tensor input;
  Tensors states;
  Tensor input_weight;
  Tensor hidden_weight;
  Tensor input_bias;
  Tensor hidden_bias;
  Tensor projection;
};

/// Gradients that are batched cannot be flattened.
Tensor allRows(const Tensor& sequence) { return sequence.reshape({-1, sequence.size(2)}); }

Tensor whereActive(const Tensor& mask, const Tensor& active, const Tensor& idle) {
  return mask.defined() ? at::where(mask, active, idle) : active;
}
Tensor zeroedIfIdle(const Tensor& mask, const Tensor& active) {
  return mask.defined() ? at::where(mask, active, 0) : active;
}

/// Concatenates equal matrices along their rows. Choosing between them needs no masked loads.
Tensor sideBySide(TensorList gates, const Tensor& mask) {
  const Tensor numbers =
      at::arange(std::ssize(gates), gates[0].options().dtype(at::kInt)).unsqueeze(1);
  Tensor all = zeroedIfIdle(mask, gates[0]).unsqueeze(1);
  for (int64_t i = 1; i < std::ssize(gates); ++i)
    all = at::where(numbers == i, zeroedIfIdle(mask, gates[i]).unsqueeze(1), all);
  return all.reshape({all.size(0), -1});
}

/// One trip is no loop, and fuses with what is around it.
Tensors runSteps(const char* name, CountedLoop loop, const Recurrence& layer,
                 const TensorFunction& body) {
  if (layer.mask.defined()) loop.sliced.insert(loop.sliced.begin(), layer.mask);
  if (loop.trips > 1 && !at::GradMode::is_enabled()) {
    if (std::optional<Tensors> results = recordLoop(name, loop, body)) return std::move(*results);
  }
  return unroll(loop, body);
}

/// Returns the last states and the sequence. If it `saves`, stacks for the gradient follow: the
/// states before each step, the activations, and what is projected.
Tensors forwardPass(const Recurrence& layer, const LayerArguments& given, bool saves) {
  const Cell& cell = *layer.cell;
  const bool joins_biases = cell.adds_gates && given.input_bias.defined();
  const Tensor gates =
      at::linear(allRows(given.input), given.input_weight,
                 joins_biases ? given.input_bias + given.hidden_bias : given.input_bias)
          .unflatten(0, given.input.sizes().slice(0, 2));
  const CountedLoop loop{
      gates.size(0),
      given.states,
      {gates},
      {given.hidden_weight, joins_biases ? Tensor() : given.hidden_bias, given.projection},
      layer.is_reversed};
  return runSteps(cell.name, loop, layer, [&](const Tensors& arguments) {
    TensorQueue queue(arguments);
    const TensorList states = queue.take(cell.state_count);
    const Tensor mask = queue.takeIf(layer.mask.defined());
    const Tensor& input_gates = queue.take();
    const Tensor& weight = queue.take();
    const Tensor& bias = queue.take();
    const Tensor& projection = queue.take();

    auto [next, activations] = cell.step(input_gates, at::linear(states[0], weight, bias), states);
    if (projection.defined()) {
      activations.push_back(next[0]);
      next[0] = at::linear(next[0], projection);
    }
    for (size_t i = 0; i < next.size(); ++i) next[i] = whereActive(mask, next[i], states[i]);
    return saves ? joined({next, next[0], states, activations}) : joined({next, next[0]});
  });
}

/// `grads` are those of the last states and of the sequence. Returns one for each argument, which
/// is undefined unless it `is_needed`.
Tensors backwardPass(const Recurrence& layer, const LayerArguments& given, TensorList saved,
                     TensorList grads, const std::function<bool(size_t)>& is_needed) {
  const Cell& cell = *layer.cell;
  const bool projects = given.projection.defined();
  const CountedLoop loop{given.input.size(0),
                         grads.slice(0, cell.state_count).vec(),
                         joined({grads.back(), saved.slice(0, saved.size() - (projects ? 1 : 0))}),
                         {given.hidden_weight, given.projection},
                         !layer.is_reversed};
  const Tensors results = runSteps(cell.backward_name, loop, layer, [&](const Tensors& arguments) {
    TensorQueue queue(arguments);
    Tensors later = queue.take(cell.state_count).vec();
    const Tensor mask = queue.takeIf(layer.mask.defined());
    later[0] = later[0] + queue.take();
    const TensorList states = queue.take(cell.state_count);
    const TensorList activations = queue.takeAllBut(2);
    const Tensor& weight = queue.take();
    const Tensor& projection = queue.take();

    Tensors of_cell = later;
    if (projects) of_cell[0] = later[0].mm(projection);
    auto [input_gates, hidden_gates, earlier] = cell.gradients(of_cell, states, activations);
    const Tensor hiddens = sideBySide(hidden_gates, mask);
    const Tensor inputs = cell.adds_gates ? Tensor() : sideBySide(input_gates, mask);
    const Tensor through_product = hiddens.mm(weight);
    earlier[0] = earlier[0].defined() ? earlier[0] + through_product : through_product;
    for (size_t i = 0; i < earlier.size(); ++i)
      earlier[i] = whereActive(mask, earlier[i], later[i]);
    return joined({earlier, hiddens, inputs, projects ? zeroedIfIdle(mask, later[0]) : Tensor()});
  });

  TensorQueue queue(results);
  const TensorList first_states = queue.take(cell.state_count);
  const Tensor hiddens = allRows(queue.take());
  const Tensor& own_inputs = queue.take();
  const Tensor inputs = cell.adds_gates ? hiddens : allRows(own_inputs);
  Tensors all;
  const auto add = [&](const auto& gradient) {
    all.push_back(is_needed(all.size()) ? gradient() : Tensor());
  };
  add([&] { return inputs.mm(given.input_weight).reshape(given.input.sizes()); });
  for (const Tensor& state : first_states) add([&] { return state; });
  add([&] { return inputs.t().mm(allRows(given.input)); });
  add([&] { return hiddens.t().mm(allRows(saved[0])); });
  if (given.input_bias.defined()) {
    add([&] { return inputs.sum(0); });
    add([&] {
      return cell.adds_gates && all.back().defined() ? all.back().clone() : hiddens.sum(0);
    });
  }
  if (projects) add([&] { return allRows(queue.take()).t().mm(allRows(saved.back())); });
  return all;
}

/// Compiled autograd can keep only tensors and numbers.
constexpr std::array kCells{&kLstmCell, &kGruCell, &kTanhCell, &kReluCell};

}  // namespace

/// Its name is that of the results' `grad_fn`.
struct RecurrentLayer : torch::autograd::Function<RecurrentLayer> {
  static Tensors forward(torch::autograd::AutogradContext* context, TensorList arguments,
                         const Recurrence& layer) {
    Tensors results = forwardPass(layer, {*layer.cell, arguments}, /*saves=*/true);
    const size_t count = layer.cell->state_count + 1;
    context->save_for_backward(joined({arguments, TensorList(results).slice(count), layer.mask}));
    context->saved_data["cell"] = std::ranges::find(kCells, layer.cell) - kCells.begin();
    context->saved_data["is_reversed"] = layer.is_reversed;
    context->saved_data["arguments"] = std::ssize(arguments);
    results.resize(count);
    return results;
  }

  static Tensors backward(torch::autograd::AutogradContext* context, const Tensors& grads) {
    Tensors all = context->get_saved_variables();
    const Recurrence layer{kCells[context->saved_data["cell"].toInt()],
                           context->saved_data["is_reversed"].toBool(), all.back()};
    all.pop_back();
    const size_t argument_count = context->saved_data["arguments"].toInt();
    const LayerArguments given(*layer.cell, TensorList(all).slice(0, argument_count));
    // For a gradient of the gradient, autograd has to see where the saved values come from.
    const Tensors saved =
        at::GradMode::is_enabled()
            ? TensorList(forwardPass(layer, given, /*saves=*/true)).slice(grads.size()).vec()
            : TensorList(all).slice(argument_count).vec();
    Tensors results = backwardPass(layer, given, saved, grads,
                                   [&](size_t i) { return context->needs_input_grad(i); });
    results.emplace_back();
    return results;
  }
};

Recurrence::Outputs Recurrence::operator()(const Tensor& input, TensorList states,
                                           TensorList weights) const {
  Tensors arguments = joined({input, states, weights});
  Tensors results;
  if (at::GradMode::is_enabled() && std::ranges::any_of(arguments, &Tensor::requires_grad)) {
    // Eager saves fewer of them, so the program may change the rest. A copy shares its value.
    for (Tensor& argument : arguments) {
      if (!argument.is_same(weights[1])) argument = argument.clone();
    }
    results = RecurrentLayer::apply(TensorList(arguments), *this);
  } else {
    const at::NoGradGuard no_gradient;
    results = forwardPass(*this, {*cell, arguments}, /*saves=*/false);
  }
  Tensor sequence = std::move(results.back());
  results.pop_back();
  return {std::move(sequence), std::move(results)};
}

}  // namespace weft::aten
