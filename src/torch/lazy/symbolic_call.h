#pragma once

#include "torch/dispatch/operator_table.h"
#include "torch/lazy/lazy_tensor.h"

namespace weft::aten {

/// A device tensor's metadata.
struct TensorShape {
  Shape shape;
  at::ScalarType type;
};

/// A call with holes in place of its device tensors and symbolic numbers. It holds no tensor of the
/// program's, so that the executor may own it.
class SymbolicCall {
 public:
  /// Appends the device tensors to `tensors`. Declines what could not be filled in later.
  SymbolicCall(c10::OperatorHandle op, Arguments arguments, std::vector<Tensor>& tensors);

  const c10::OperatorHandle& op() const { return op_; }
  /// Whether it writes to its first operand, and returns that.
  bool isInPlace() const { return op_.schema().is_mutable(); }
  const std::vector<TensorShape>& operands() const { return operands_; }
  const std::vector<Size>& numbers() const { return numbers_; }
  /// Every whole number that is known: the arguments in order, and the lengths of lists.
  const Ints& constants() const { return constants_; }

  /// Runs the operator, with values for `operands` and `numbers`.
  Results operator()(std::span<const Tensor> operands, IntSpan numbers) const;

 private:
  using Filler = std::function<c10::IValue(std::span<const Tensor>, IntSpan)>;

  Filler fillerFor(const c10::IValue& value, std::vector<Tensor>& tensors);
  Filler fillerForTensor(const Tensor& tensor, std::vector<Tensor>& tensors);

  c10::OperatorHandle op_;
  std::vector<Filler> fillers_;
  std::vector<TensorShape> operands_;
  std::vector<Size> numbers_;
  Ints constants_;
};

/// Whether a lazy view or a symbolic call can stand for it: no flag changes its meaning.
bool isPlainOnDevice(const Tensor& tensor);
/// The symbolic number that a wrapped number stands for, or None.
c10::IValue symbolBehind(const Tensor& tensor);

}  // namespace weft::aten
