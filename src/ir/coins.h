#pragma once

#include <cmath>

#include "ir/expr.h"

namespace weft {

/// What `comesUp` takes for a chance.
inline int64_t limitOfCoin(double chance) { return static_cast<int64_t>(std::ldexp(chance, 53)); }
/// Flips a coin with 64 random bits. `limit` is an I64.
inline Expr comesUp(Expr bits, Expr limit) { return (bits >> 11).to(DType::I64) < limit; }

}  // namespace weft
