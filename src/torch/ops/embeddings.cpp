// Embedding bags, and the gradients of embeddings. A plain lookup is `index_select`. The forward
// pass of bags that differ in size stays with the library, which is faster there.

#include "ir/compaction.h"
#include "torch/device/selection.h"
#include "torch/dispatch/operator_table.h"
#include "torch/ops/formulas.h"
#include "torch/ops/products.h"
#include "torch/ops/selection.h"

namespace weft::aten {
namespace {

/// How often each of `positions` occurs among them.
Expr frequencies(Expr positions, int64_t extent) {
  const Layout each{positions.sizes(), Ints(positions.rank())};
  const std::array indices{Index{positions, {extent, 1}}};
  const Expr zeros = positions.constant(0).expand(Ints{extent});
  return gather(scatter(zeros, each, indices, positions.constant(1), Op::Add), each, indices);
}

/// A table of `count` rows, in which each row of `terms` has been added at its position.
Tensor sumOfRows(int64_t count, Expr positions, Expr terms, int64_t padding_index) {
  const Ints sizes{count, terms.size(1)};
  Selection selection(tensorOf(terms.constant(0), sizes, rowMajorStrides(sizes)));
  selection.layout() = {terms.sizes(), {0, 1}};
  selection.index(0, positions, Negatives::Refused, ErrorKind::Index);
  return selection.write(where(equal(positions, number(padding_index, DType::I64)), 0, terms),
                         Op::Add);
}

Tensor embeddingBackward(const Tensor& grad, const Tensor& indices, int64_t rows,
                         int64_t padding_index, bool by_frequency) {
  require(rows > 0 && grad.dim() > 0 && indices.numel() * grad.size(-1) == grad.numel());
  require(!by_frequency || !leavesRoundingToLibrary(floatTypeOf(grad)));
  const Expr positions = Selection::readIndex(indices).reshape(Ints{indices.numel(), 1});
  Expr terms = read(grad).reshape(Ints{indices.numel(), grad.size(-1)});
  const DType type = terms.type();
  // Where terms arrive in any order, they are added up in floats, as eager does on a GPU.
  if (!capabilities().scatters_in_order &&
      (by_frequency || !at::globalContext().deterministicAlgorithms()))
    terms = terms.to(mathType(type));
  if (by_frequency) terms = terms * (1 / frequencies(positions, rows).to(terms.type()));
  const Tensor sums = sumOfRows(rows, positions, terms, padding_index);
  return terms.type() == type ? sums : tensorOf(read(sums).to(type));
}

enum class BagMode : uint8_t { Sum, Mean, Max };

/// The shape rule of an embedding bag. Its last three results are for the backward pass.
template <bool ForwardOnly>
Results bagShapes(const Tensor& weight, const Tensor& indices, const Tensor& offsets,
                  bool /*by_frequency*/, int64_t mode_number, bool /*sparse*/, const Tensor& scales,
                  bool has_end_offset, int64_t padding_index) {
  const at::ScalarType index_type = indices.scalar_type();
  const int64_t bags = offsets.numel() - (has_end_offset ? 1 : 0);
  require(mode_number >= 0 && mode_number <= 2 && weight.dim() == 2 && weight.numel() > 0 &&
          indices.dim() == 1 && indices.numel() > 0 && offsets.dim() == 1 && bags > 0 &&
          (index_type == at::kLong || index_type == at::kInt) &&
          offsets.dtype() == indices.dtype());
  const auto mode = static_cast<BagMode>(mode_number);
  require(!scales.defined() || (mode == BagMode::Sum && scales.dtype() == weight.dtype() &&
                                scales.sizes() == indices.sizes()));
  const Ints sizes{bags, weight.size(1)};
  if (!isLibraryOnHost()) {
    return {resultOf(sizes, weight), resultOf(indices.sizes(), indices),
            resultOf(offsets.sizes(), indices),
            resultOf(mode == BagMode::Max ? sizes : Ints{0}, indices)};
  }
  // Eager's fast kernel does not say which bag each index is in.
  const bool is_fast = floatTypeOf(weight) != DType::F64 && mode == BagMode::Sum &&
                       weight.stride(1) == 1 && padding_index < 0 &&
                       (!scales.defined() || scales.stride(0) == 1);
  const Ints counts{ForwardOnly && mode == BagMode::Sum ? offsets.numel() : bags};
  return {resultOf(sizes, weight), resultOf({is_fast ? 0 : indices.numel()}, indices),
          resultOf(counts, indices), resultOf(mode == BagMode::Max ? sizes : counts, indices)};
}

/// The size of the bags, if their offsets are a pending `arange` that cuts `count` indices evenly.
/// That is how PyTorch passes a matrix of indices.
std::optional<int64_t> sizeOfEvenBags(const Tensor& offsets, int64_t count) {
  const Graph& graph = recorder().graph();
  const auto is_number = [&](NodeId id, int64_t value) {
    return graph[id].op == Op::Scalar && recorder().trace().scalars[graph.slot(id)] == value;
  };
  if (!isOnDevice(offsets) || offsets.numel() == 0 || count % offsets.numel() != 0)
    return std::nullopt;
  const int64_t size = count / offsets.numel();
  NodeId sum = read(offsets).id();
  if (graph[sum].op == Op::Cast && std::in_range<int32_t>(count)) sum = graph.operands(sum)[0];
  if (graph[sum].op != Op::Add || graph[sum].type != DType::I64 ||
      !is_number(graph.operands(sum)[0], 0)) {
    return std::nullopt;
  }
  const NodeId steps = graph.operands(sum)[1];
  const bool is_even = graph[steps].op == Op::Mul && is_number(graph.operands(steps)[0], size) &&
                       graph[graph.operands(steps)[1]].op == Op::Iota;
  return is_even ? std::optional(size) : std::nullopt;
}

/// Which bag each index is in.
Expr bagOfEach(int64_t bags, int64_t size) {
  const Ints sizes{bags, size};
  return coordinate(recorder().graph(), sizes, 0).expand(sizes);
}

template <bool ForwardOnly>
Results evenBags(const Tensor& weight, const Tensor& indices, const Tensor& offsets,
                 bool by_frequency, int64_t mode_number, bool sparse, const Tensor& scales,
                 bool has_end_offset, int64_t padding_index) {
  const auto mode = static_cast<BagMode>(mode_number);
  require(mode != BagMode::Max && !has_end_offset && padding_index < 0 && isOnDevice(indices) &&
          isLibraryOnHost() && !isNarrowFloat(floatTypeOf(weight)));
  const Results shapes = bagShapes<ForwardOnly>(weight, indices, offsets, by_frequency, mode_number,
                                                sparse, scales, has_end_offset, padding_index);
  const int64_t bags = offsets.numel();
  const int64_t size = sizeOfEvenBags(offsets, indices.numel()).value_or(0);
  require(size > 0);
  const Ints each{bags, size, 1};
  std::optional<Expr> factors;
  if (scales.defined()) factors = read(scales).reshape(each);

  Selection rows(weight);
  rows.layout() = {{bags, size, weight.size(1)}, {0, 0, weight.stride(1)}, rows.layout().offset};
  rows.index(0, Selection::readIndex(indices).reshape(each), Negatives::Refused,
             ErrorKind::Runtime);
  const Expr terms = rows.read("embedding_bag: ");
  Expr totals = sum(factors ? terms * *factors : terms, dimBit(1));
  if (mode == BagMode::Mean) totals = totals / number(size, totals.type());

  const DType index_type = typeOf(indices);
  // Eager leaves the sizes of sums as zeros.
  const Expr counts = number(mode == BagMode::Mean ? size : 0, index_type).expand(Ints{bags});
  return {tensorOf(totals.reshape(shapes[0].sizes())),
          shapes[1].numel() == 0
              ? shapes[1]
              : tensorOf(bagOfEach(bags, size).to(index_type).reshape(indices.sizes())),
          tensorOf(counts), tensorOf(counts)};
}

Tensor bagBackwardShape(const Tensor& grad, const Tensor& /*indices*/, const Tensor& /*offsets*/,
                        const Tensor& /*bags*/, const Tensor& /*counts*/, const Tensor& /*winners*/,
                        int64_t rows, bool /*by_frequency*/, int64_t /*mode*/, bool sparse) {
  require(!sparse && grad.dim() == 2 && rows > 0);
  return resultOf({rows, grad.size(1)}, grad);
}

Tensor bagBackward(const Tensor& grad, const Tensor& indices, const Tensor& offsets,
                   const Tensor& /*bags*/, const Tensor& counts, const Tensor& /*winners*/,
                   int64_t rows, bool by_frequency, int64_t mode_number, bool sparse,
                   const Tensor& scales, int64_t padding_index) {
  const auto mode = static_cast<BagMode>(mode_number);
  require(!sparse && !by_frequency && (mode_number == 0 || mode_number == 1) && rows > 0 &&
          grad.dim() == 2 && !isNarrowFloat(floatTypeOf(grad)) && indices.dim() == 1 &&
          offsets.dim() == 1 && offsets.size(0) == grad.size(0) &&
          counts.sizes() == offsets.sizes() &&
          (!scales.defined() || scales.sizes() == indices.sizes()));
  const Ints column{indices.numel(), 1};
  const Expr positions = Selection::readIndex(indices).reshape(column);
  Expr shares = read(grad);
  if (mode == BagMode::Mean) {
    shares = shares * (1 / max(read(counts), 1).to(shares.type())).reshape(Ints{grad.size(0), 1});
  }
  const std::optional<int64_t> size = sizeOfEvenBags(offsets, indices.numel());
  const Expr bags = size ? inMemory(bagOfEach(offsets.numel(), *size))
                         : runOfEach(indices.numel(), Selection::readIndex(offsets));
  const Index bag{bags.reshape(column), {grad.size(0), grad.size(1)}};
  Expr terms = gather(shares, {{indices.numel(), grad.size(1)}, {0, 1}}, {&bag, 1});
  if (scales.defined()) terms = terms * readMath(scales, terms.type()).reshape(column);
  return sumOfRows(rows, positions, terms, padding_index);
}

/// A head start that came first would leave the offsets in memory, and hide that they are even.
void afterBags(Arguments arguments) {
  // Bounded, since the indices may be a broadcast.
  constexpr int64_t kMost = int64_t{1} << 24;
  const Tensor& weight = arguments[0].toTensor();
  if (weight.layout() != at::kStrided || weight.dim() != 2 || weight.numel() == 0) return;
  const int64_t rows = std::min(arguments[1].toTensor().numel(), kMost);
  noteWork(weight, rows * std::min(weight.size(1), kMost) * weight.element_size(), 0);
}

}  // namespace

void addEmbeddings(OperatorTable& table) {
  table.lowerChecked({"embedding_dense_backward"}, embeddingBackward);
  table.shapeRule("_embedding_bag", bagShapes<false>);
  table.shapeRule("_embedding_bag_forward_only", bagShapes<true>);
  table.lowerChecked({"_embedding_bag"}, evenBags<false>);
  table.lowerChecked({"_embedding_bag_forward_only"}, evenBags<true>);
  table.postlude("_embedding_bag", afterBags);
  table.postlude("_embedding_bag_forward_only", afterBags);
  table.shapeRule("_embedding_bag_backward", bagBackwardShape);
  table.lowerChecked({"_embedding_bag_backward"}, bagBackward);
}

}  // namespace weft::aten
