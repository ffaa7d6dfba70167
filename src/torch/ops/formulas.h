#pragma once

#include <limits>

#include "torch/device/selection.h"
#include "torch/dispatch/operator_table.h"

// Pieces that several families of operators share.

namespace weft::aten {

/// Whether to decline where the CPU's kernel rounds 16-bit floats in a way that is not followed. A
/// GPU's does not follow it either. It may also want the statistics of a forward pass in another
/// type, or kill the context over a bad index.
inline bool leavesRoundingToLibrary(DType type) {
  return isNarrowFloat(type) && isLibraryOnHost() && !capabilities().compiles_whole_graphs;
}

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

inline Expr sigmoid(Expr x) { return 1 / (1 + exp(-x)); }
inline Expr rsqrt(Expr x) { return 1 / sqrt(x); }
inline Expr sign(Expr x) { return (x > 0).to(x.type()) - (x < 0).to(x.type()); }

/// Whether a truncating division left a remainder on the wrong side of zero for a flooring one.
inline Expr roundedUp(Expr remainder, Expr divisor) {
  return notEqual(remainder, 0) & ((remainder < 0) ^ (divisor < 0));
}

/// Rounds a step of a formula to `type`, where eager's kernel keeps its steps in a 16-bit type.
struct Rounding {
  DType type;
  Expr operator()(Expr x) const { return x.to(type).to(mathType(type)); }
};

/// How many elements of `x` each result of a reduction stands for, as a number of its type.
inline Expr reducedCount(Expr x, DimMask dims) {
  int64_t count = 1;
  for (size_t d = 0; d < x.rank(); ++d) count *= (dims & dimBit(d)) != 0 ? x.size(d) : 1;
  return convertedNumber(count, x.type());
}

inline Expr mean(Expr x, DimMask dims) { return sum(x, dims) / reducedCount(x, dims); }

/// Lowers an operator whose only arguments are one or two operands.
void lowerUnary(OperatorTable& table, OperatorTable::Names names, Accepts accepts,
                Expr (*formula)(Expr));
void lowerBinary(OperatorTable& table, OperatorTable::Names names, Accepts accepts,
                 Expr (*formula)(Expr, Expr));

}  // namespace weft::aten
