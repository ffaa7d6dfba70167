#pragma once

#include <ATen/core/Tensor.h>

#include <numbers>

#include "runtime/record/recorder.h"
#include "torch/device/storage.h"

// What a lowering is written with. A lowering is a function with an operator's arguments that reads
// its tensors as expressions, combines them, and returns new tensors. It runs with the recorder
// held, and so must not wait.
//
// A lowering checks its preconditions with `require` and words no errors of its own. What it
// declines goes to ATen, which computes the result or raises eager's exact error. So it must
// decline before it writes, checks or draws.

namespace weft::aten {

using at::Scalar;
using at::Tensor;

struct Declined {};

inline void require(bool condition) {
  if (!condition) [[unlikely]] {
    throw Declined();
  }
}

inline Recorder& recorder() {
  Recorder* held = Recorder::current();
  ensure(held != nullptr, "only a lowering may record");
  return *held;
}

/// These decline types that kernels cannot compute with.
DType typeOf(at::ScalarType type);
inline DType typeOf(const Tensor& tensor) { return typeOf(tensor.scalar_type()); }
/// Declines anything but a float type.
DType floatTypeOf(const Tensor& tensor);
/// Eager implements next to nothing for these.
constexpr bool isWideUnsigned(DType type) { return type >= DType::U16 && type <= DType::U64; }

/// Wraps a negative dimension, and declines one that is out of range.
size_t wrapDim(int64_t dim, int64_t rank);

/// Declines an empty tensor, and a host tensor with dimensions. One with none becomes a scalar.
Expr read(const Tensor& tensor);
/// As `read(tensor.as_strided(sizes, strides))`, for a selection of the tensor's own elements.
Expr read(const Tensor& tensor, IntSpan sizes, IntSpan strides);
/// Reads a tensor that must have `type`, converted for arithmetic.
Expr readMath(const Tensor& tensor, DType type);
/// The whole value of a tensor's storage, in its own type, and where in that the tensor lies.
std::pair<Expr, Layout> readStorage(const Tensor& tensor);

/// A number that is passed at launch. One that `type` cannot hold wraps around or overflows.
Expr convertedNumber(const Scalar& value, DType type);
/// What that node holds.
int64_t bitsOf(const Scalar& value, DType type);
/// As `convertedNumber`, but declines a number that `type` cannot hold.
Expr number(const Scalar& value, DType type);

/// A new tensor, to whose `sizes` the value broadcasts.
Tensor tensorOf(Expr value, at::IntArrayRef sizes, at::IntArrayRef strides);
Tensor tensorOf(Expr value, at::MemoryFormat format = at::MemoryFormat::Contiguous);
Tensor tensorLike(const Tensor& like, Expr value);
/// The strides that `empty_like` would give.
Ints stridesLike(const Tensor& like);
/// For a shape rule: a tensor of `like`'s type, with no value yet.
Tensor resultOf(at::IntArrayRef sizes, const Tensor& like,
                at::MemoryFormat format = at::MemoryFormat::Contiguous);

/// Stores `value`, cast to the tensor's type, and returns the tensor.
Tensor write(const Tensor& tensor, Expr value);
/// Whether eager would accept writing to `target` in a pass that reads `source`.
bool canWriteWhileReading(const Tensor& target, const Tensor& source);
bool hasInternalOverlap(const Tensor& tensor);

/// Fails the program if `failed` holds anywhere: now if the host can tell, and else at its next
/// wait. See `lowerChecked`. The message is `before`, the value of `culprit` there, and `after`.
void check(Expr failed, Expr culprit, ErrorKind kind, std::string before, std::string after);
void check(Expr failed, std::string message);

}  // namespace weft::aten
