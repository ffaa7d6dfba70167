#include "torch/dispatch/export.h"

#include <ATen/Context.h>

#include "runtime/record/static_graph.h"
#include "stablehlo/module.h"
#include "stablehlo/translator.h"
#include "support/scope_exit.h"
#include "torch/device/device.h"
#include "torch/device/selection.h"
#include "torch/dispatch/lowering.h"

namespace weft::aten {
namespace {

/// A value that the call has read, and that is no input of it.
struct Weight {
  stablehlo::Type type;
  int64_t origin = -1;
  /// Null if the call has copied it from the host.
  Storage* storage = nullptr;
  std::shared_ptr<Buffer> copied;
};

class WeightFinder {
 public:
  WeightFinder(const Recorder& recorder, const Tensors& known)
      : trace_(recorder.trace()), known_(known) {
    for (const auto& [storage, stand_in] : recorder.borrowed()) storages_[stand_in.get()] = storage;
    for (int64_t i = 0; i < std::ssize(known); ++i) {
      if (isPlainValue(known[i])) origins_.emplace(&storageOf(known[i]), i);
    }
  }

  Weight operator()(NodeId input) const {
    const Graph& graph = trace_.graph;
    Weight weight{
        {graph[input].type, graph.sizes(input)}, -1, nullptr, trace_.inputs[graph.slot(input)]};
    const auto storage = storages_.find(weight.copied.get());
    if (storage == storages_.end()) return weight;
    weight.storage = storage->second;
    const auto origin = origins_.find(weight.storage);
    if (origin == origins_.end()) return weight;
    weight.origin = origin->second;
    const Tensor& tensor = known_[weight.origin];
    if (tensor.is_non_overlapping_and_dense() &&
        std::cmp_equal(tensor.nbytes(), weight.type.bytes())) {
      weight.type = {typeOf(tensor),
                     Layout{tensor.sizes().vec(), tensor.strides().vec()}.sizesInMemory()};
    }
    return weight;
  }

 private:
  const Trace& trace_;
  const Tensors& known_;
  std::unordered_map<const Buffer*, Storage*> storages_;
  std::unordered_map<const Storage*, int64_t> origins_;
};

Tensor copyOf(const Weight& weight) {
  const auto& [type, sizes] = weight.type;
  Tensor copy = makeTensor(sizes, rowMajorStrides(sizes), scalarType(type));
  const Recording recorder(tracer());
  if (weight.storage != nullptr) {
    recorder->assign(storageOf(copy), recorder->contents(*weight.storage, type, sizes));
  } else {
    recorder->assign(storageOf(copy), weight.copied->contents(), type);
  }
  return copy;
}

std::vector<NodeId> nodesOf(const Tensors& tensors, const std::string& role) {
  const Recording recorder(tracer());
  std::vector<NodeId> nodes;
  for (const Tensor& tensor : tensors) {
    if (!isPlainValue(tensor))
      throw Uncapturable(role + " is empty, complex, sparse, of a subclass or on the host");
    nodes.push_back(read(tensor).id());
  }
  return nodes;
}

}  // namespace

Exported exportCall(const TensorFunction& function, const Tensors& inputs, const Tensors& known) {
  static const Capabilities kForExport = forWholeGraphs(backend().target->capabilities);
  openDevice();
  waiter().finishLibraryCalls();
  ++export_count;
  const ScopeExit end([] { --export_count; });
  StaticGraph capture(tracer(), {}, &kForExport);
  const std::vector<NodeId> parameters = nodesOf(inputs, "an input");
  const std::vector<NodeId> outputs = nodesOf(function(inputs), "a result");

  Exported exported;
  std::vector<Weight> weights;
  {
    const Recording recorder(tracer());
    const Graph& graph = recorder->graph();
    const WeightFinder findWeight(*recorder, known);
    stablehlo::Program program{graph, {}, outputs, {}, recorder->trace().scalars};
    program.keeps_order = at::globalContext().deterministicAlgorithms();
    for (const NodeId id : stablehlo::nodesFor(graph, outputs, [](NodeId) { return false; })) {
      if (graph[id].op == Op::Shard) throw Uncapturable("it shards a tensor");
      if (graph[id].op != Op::Input || std::ranges::count(parameters, id) > 0) continue;
      program.arguments.push_back({id, weights.emplace_back(findWeight(id)).type});
    }
    for (const NodeId id : parameters)
      program.arguments.push_back({id, {graph[id].type, graph.sizes(id)}});
    exported.text = stablehlo::print(program).text();
  }
  capture.endCapture();
  for (const Weight& weight : weights) {
    exported.weights.push_back(copyOf(weight));
    exported.origins.push_back(weight.origin);
  }
  return exported;
}

std::string exportPending(const Tensors& tensors) {
  const OnDevice on_device(tensors.empty() ? tracer().pendingDevice()
                                           : tensors[0].device().index());
  std::vector<NodeId> outputs = nodesOf(tensors, "a result");
  const Recording recorder(tracer());
  if (tensors.empty()) outputs = recorder->pendingNodes();
  const Graph& graph = recorder->graph();
  stablehlo::Program program{graph, {}, outputs, {}, recorder->trace().scalars};
  for (const NodeId id : stablehlo::nodesFor(graph, outputs, [](NodeId) { return false; })) {
    if (graph[id].op == Op::Call) throw Uncapturable("it has a library call");
    if (graph[id].op == Op::Input)
      program.arguments.push_back({id, {graph[id].type, graph.sizes(id)}});
  }
  return stablehlo::print(program).text();
}

}  // namespace weft::aten
