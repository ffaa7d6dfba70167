#pragma once

#include <ATen/core/ivalue.h>

#include "torch/dispatch/lowering.h"

namespace weft::aten {

/// An argument that is a tensor in one overload and a number in another.
class Operand {
 public:
  Operand(const Tensor& tensor) : tensor_(&tensor) {}
  Operand(const Scalar& number) : number_(number) {}
  explicit Operand(const c10::IValue& value);

  /// Null for a number.
  const Tensor* tensor() const { return tensor_; }
  /// The value of a number, or of a host tensor with no dimensions.
  std::optional<Scalar> hostValue() const;
  bool isAbsent() const { return tensor_ == nullptr && !number_; }

 private:
  const Tensor* tensor_ = nullptr;
  std::optional<Scalar> number_;
};

/// The promoted types that an operator computes on.
enum class Accepts : uint8_t {
  Floats,
  /// Integers and bool become the default float type.
  AsFloats,
  Integers,
  IntegersAndBool,
  Numbers,
  NumbersAndBool,
  /// The wide unsigned types as well.
  Anything,
};

struct Geometry {
  at::IntArrayRef sizes;
  at::IntArrayRef strides;
};

/// Declines shapes that do not broadcast.
at::DimVector broadcastSizes(c10::ArrayRef<Geometry> operands);
/// The strides that eager gives the result of a pointwise operator.
at::DimVector pointwiseStrides(at::IntArrayRef sizes, c10::ArrayRef<Geometry> operands);

at::ScalarType promotedType(c10::ArrayRef<Operand> operands);

/// While it exists, a pointwise operator that has `target` itself as an operand writes its result
/// there if that fits, and makes no tensor.
struct InPlace : Immovable {
  explicit InPlace(const Tensor& target);
  ~InPlace();

  const Tensor& target;
  bool is_written = false;
  InPlace* outer;
};

/// Eager's rules for a pointwise operator: broadcasting, type promotion and the result's strides.
class Elementwise {
 public:
  Elementwise(Accepts accepts, std::initializer_list<Operand> operands)
      : Elementwise(accepts, operands, promotedType(operands)) {}
  Elementwise(Accepts accepts, std::initializer_list<Operand> operands, at::ScalarType promoted);

  DType type() const { return type_; }
  /// An operand rounded to the promoted type, and then converted for arithmetic.
  Expr operator[](size_t position) const { return as(position, type_).to(mathType(type_)); }
  Expr as(size_t position, DType type) const;
  /// A parameter that is no operand, and so keeps the precision of the arithmetic.
  Expr parameter(const Scalar& value) const { return number(value, mathType(type_)); }

  /// The value is rounded to the promoted type, unless it is bool. See also `InPlace`.
  Tensor result(Expr value) const;

 private:
  c10::SmallVector<Geometry, 3> geometries() const;

  c10::SmallVector<Operand, 3> operands_;
  /// The common case: a plainly row-major operand that has the result's sizes and strides.
  const Tensor* model_ = nullptr;
  /// Otherwise: the result's sizes.
  at::DimVector sizes_;
  DType type_;
};

}  // namespace weft::aten
