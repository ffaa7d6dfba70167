#include "ir/contraction.h"

#include <array>

#include <bit>

#include "ir/attributes.h"

namespace weft {

Contraction Contraction::of(const Graph& graph, NodeId id) {
  AttributeReader in(graph.attributes(id));
  Contraction result{in.layout(), in.layout()};
  if (graph[id].op == Op::ContractCodes) {
    const auto type = [&] { return static_cast<DType>(in.number()); };
    result.depth_rank = 2;
    result.coding = {type(), type()};
    while (!in.isDone()) {
      result.coding->adjustments.push_back({static_cast<Op>(in.number()), in.layout(), type()});
    }
    return result;
  }
  result.depth_rank = in.number();
  result.batch_follows_rows = in.number() != 0;
  while (!in.isDone()) {
    result.margins.push_back(
        {in.number(), in.number(), in.number(), in.number(), in.number(), in.number()});
  }
  return result;
}

Layout Contraction::linesOf(const Layout& factor) const {
  return factor.dimensions(1, factor.rank() - depth_rank);
}

Layout Contraction::depthOf(const Layout& factor) const {
  return factor.dimensions(factor.rank() - depth_rank, factor.rank());
}

bool Contraction::hasBatchInLanes() const {
  constexpr int64_t kMaxColumns = 8;
  return batch() > 1 && batch_follows_rows && columns() <= kMaxColumns &&
         std::has_single_bit(static_cast<uint64_t>(columns())) && left.strides[0] > 0 &&
         left.strides[0] <= columns();
}

void Contraction::foldBatchIntoColumns() {
  left.sizes[0] = 1;
  right.insert(0, 1, 0);
}

NodeId addContractionOfCodes(Graph& graph, NodeSpan operands, const Contraction& contraction) {
  const Coding& coding = *contraction.coding;
  Ints attributes;
  appendLayout(attributes, contraction.left);
  appendLayout(attributes, contraction.right);
  attributes.push_back(static_cast<int64_t>(coding.codes));
  attributes.push_back(static_cast<int64_t>(coding.weights));
  for (const auto& [op, layout, rounding] : coding.adjustments) {
    attributes.push_back(static_cast<int64_t>(op));
    appendLayout(attributes, layout);
    attributes.push_back(static_cast<int64_t>(rounding));
  }
  return graph.add(Op::ContractCodes, DType::F32, {}, operands, attributes);
}

Expr contract(Expr left, Expr right, const Contraction& contraction) {
  Ints attributes;
  attributes.reserve(32);
  appendLayout(attributes, contraction.left);
  appendLayout(attributes, contraction.right);
  attributes.insert(attributes.end(), {contraction.depth_rank, contraction.batch_follows_rows});
  for (const Margin& m : contraction.margins) {
    attributes.insert(attributes.end(),
                      {m.row_dim, m.depth_dim, m.start, m.step, m.dilation, m.size});
  }

  Ints sizes = contraction.linesOf(contraction.left).sizes;
  if (contraction.batch() > 1) {
    sizes.insert(contraction.batch_follows_rows ? sizes.end() : sizes.begin(), contraction.batch());
  }
  for (const int64_t size : contraction.linesOf(contraction.right).sizes) sizes.push_back(size);
  Graph& graph = left.graph();
  const NodeId call = graph.add(Op::Contract, sumTypeOf(left.type()), {},
                                std::array{left.id(), right.id()}, attributes);
  return resultOfRoutine(graph, call, sizes);
}

}  // namespace weft
