#pragma once

#include <cstdint>
#include <string_view>

namespace weft {

// X(name, cost), where the cost is roughly a count of vector instructions.
// clang-format off

/// Primitives that start a value, move elements or have an effect. `Graph` describes each.
#define WEFT_STRUCTURAL_OPS(X) \
  X(Input, 0) X(Empty, 0) X(Constant, 0) X(Scalar, 0) X(Iota, 1) X(View, 0) X(Gather, 4) \
  X(Pad, 3) X(Reduce, 1) X(Scan, 12) X(Update, 0) X(Scatter, 4) X(Check, 1) X(Anchor, 0) X(Keep, 0) \
  X(Call, 0) X(Contract, 0) X(MultiplySparse, 0) X(Attend, 0) X(AttendBackward, 0) X(Result, 0)

/// Primitives whose operands have their own shape, or no dimensions.
/// Div truncates and Rem takes the dividend's sign; on integers both tolerate any divisor.
/// Max and Min propagate NaN. RandomBits hashes a 64-bit counter under a 64-bit key.
#define WEFT_POINTWISE_OPS(X) \
  X(Cast, 1) X(Neg, 1) X(Abs, 1) X(Not, 1) X(Floor, 1) X(Ceil, 1) X(Trunc, 1) X(Round, 1) \
  X(Sqrt, 7) X(Exp, 16) X(Expm1, 20) X(Log, 24) X(Log2, 24) X(Log10, 48) X(Log1p, 32) X(Sin, 32) \
  X(Cos, 32) X(Atan, 24) X(Tanh, 24) X(Erf, 36) X(Add, 1) X(Sub, 1) X(Mul, 1) X(Div, 4) \
  X(Rem, 48) X(Pow, 96) X(Max, 1) X(Min, 1) X(CopySign, 1) X(And, 1) X(Or, 1) X(Xor, 1) \
  X(ShiftLeft, 1) X(ShiftRight, 1) X(Equal, 1) X(NotEqual, 1) X(Less, 1) X(LessEqual, 1) \
  X(RandomBits, 96) X(MulAdd, 1) X(Select, 1)

/// What index primitives become inside a kernel. `Instruction` describes each.
#define WEFT_KERNEL_OPS(X) \
  X(Index, 1) X(Load, 1) X(Store, 1) X(Accumulate, 2) X(Spill, 1) X(Reload, 1)

// clang-format on
#define WEFT_ALL_OPS(X) WEFT_STRUCTURAL_OPS(X) WEFT_POINTWISE_OPS(X) WEFT_KERNEL_OPS(X)

enum class Op : uint8_t {
#define WEFT_ENUMERATOR(name, cost) name,
  WEFT_ALL_OPS(WEFT_ENUMERATOR)
#undef WEFT_ENUMERATOR
};

/// In place of a combiner: a scatter that replaces what is there.
inline constexpr Op kOverwrite = Op::Store;

constexpr bool isPointwise(Op op) { return op >= Op::Cast && op <= Op::Select; }
constexpr bool isComparison(Op op) { return op >= Op::Equal && op <= Op::LessEqual; }
constexpr bool isPartialWrite(Op op) { return op == Op::Update || op == Op::Scatter; }
/// Generated code that works on tiles rather than on elements.
constexpr bool isRoutine(Op op) { return op >= Op::Contract && op <= Op::AttendBackward; }
/// Takes whole values in memory, and is followed by its Results.
constexpr bool isCall(Op op) { return op == Op::Call || isRoutine(op); }
/// A step of its own, across which fusion does not move work.
constexpr bool isBarrier(Op op) { return isCall(op) || isPartialWrite(op); }

std::string_view nameOf(Op op);
int costOf(Op op);

}  // namespace weft
