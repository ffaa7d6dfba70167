#pragma once

#include <concepts>
#include <initializer_list>

#include "ir/graph.h"

namespace weft {

/// A set of dimensions, one bit for each.
using DimMask = uint64_t;
constexpr DimMask dimBit(size_t dim) { return DimMask{1} << dim; }

/// A handle on a node, with which lowerings are written as formulas. Operands broadcast as in
/// NumPy, but types never convert by themselves.
class Expr {
 public:
  Expr() = default;
  Expr(Graph& graph, NodeId id) : graph_(&graph), id_(id) {}

  Graph& graph() const { return *graph_; }
  NodeId id() const { return id_; }
  Op op() const { return (*graph_)[id_].op; }
  DType type() const { return (*graph_)[id_].type; }
  size_t rank() const { return (*graph_)[id_].rank; }
  Ints sizes() const { return graph_->sizes(id_); }
  int64_t size(size_t dim) const { return graph_->shape(id_)[dim]; }
  bool hasSizes(IntSpan sizes) const;

  /// A number of this value's type that is compiled into the kernel. Never use it for a number
  /// that a program may change.
  Expr constant(double value) const;
  Expr to(DType target) const {
    return target == type() ? *this
                            : Expr(*graph_, graph_->addLike(Op::Cast, target, id_, {&id_, 1}));
  }

  /// Views compose as they are recorded: `layout()` selects this value from `source()`.
  Expr source() const;
  Layout layout() const;
  Expr expand(IntSpan sizes) const;
  Expr reshape(IntSpan sizes) const;
  Expr permute(IntSpan order) const;

 private:
  Graph* graph_ = nullptr;
  NodeId id_ = kNoNode;
};

/// How Constant and Scalar nodes hold a number: a double for any float type, else an integer.
int64_t encodeNumber(DType type, double value);

Expr constant(Graph& graph, DType type, double value);
Expr integerConstant(Graph& graph, DType type, int64_t value);
Expr empty(Graph& graph, DType type, IntSpan sizes);
/// The row-major position of each element, as I64.
Expr iota(Graph& graph, IntSpan sizes);
/// The coordinate along `dim`, shaped to broadcast against `sizes`.
Expr coordinate(Graph& graph, IntSpan sizes, size_t dim);

/// Selects from the row-major elements of `source`, whose bytes are read as `type`.
Expr view(Expr source, IntSpan sizes, IntSpan strides, int64_t offset, DType type);
inline Expr view(Expr source, const Layout& layout, DType type) {
  return view(source, layout.sizes, layout.strides, layout.offset, type);
}
/// The same elements in the same order, for a reader that needs no shape.
Expr withoutReshapes(Expr value);

/// A value as strides over another, which is behind as many views as compose.
struct Strided {
  Expr source;
  Layout layout;
};
Strided stridedOf(Expr value);

Expr anchor(Expr value);
/// For a value that will be read many times: it is computed once, and stored row-major.
Expr inMemory(Expr value);
/// The next result of the routine that was added last.
Expr resultOfRoutine(Graph& graph, NodeId routine, IntSpan sizes);

/// Places `inside` at `starts` within `sizes`; the other elements come from `outside`.
Expr pad(Expr inside, Expr outside, IntSpan sizes, IntSpan starts);
/// `combiner` is Add, Mul, Max or Min.
Expr reduce(Op combiner, Expr source, DimMask dims, bool unrolled = false);
Expr scan(Op combiner, Expr source, size_t dim);

/// An I64 value that broadcasts against a layout and moves each of its elements along an axis.
struct Index {
  Expr value;
  IndexedAxis axis;
};

Expr gather(Expr source, const Layout& layout, std::span<const Index> indices);
Expr update(Expr base, const Layout& region, Expr value);
Expr scatter(Expr base, const Layout& region, std::span<const Index> indices, Expr value,
             Op combiner);

Expr pointwise(Op op, std::initializer_list<Expr> operands);

template <typename T>
concept ExprOrNumber = std::same_as<T, Expr> || std::is_arithmetic_v<T>;

#define WEFT_UNARY(function, op) \
  inline Expr function(Expr x) { return pointwise(Op::op, {x}); }
#define WEFT_BINARY(function, op)                                               \
  inline Expr function(Expr a, Expr b) { return pointwise(Op::op, {a, b}); }    \
  inline Expr function(Expr a, double b) { return function(a, a.constant(b)); } \
  inline Expr function(double a, Expr b) { return function(b.constant(a), b); }

// clang-format off
WEFT_UNARY(operator-, Neg)  WEFT_UNARY(operator~, Not)  WEFT_UNARY(abs, Abs)
WEFT_UNARY(floor, Floor)    WEFT_UNARY(ceil, Ceil)      WEFT_UNARY(trunc, Trunc)
WEFT_UNARY(round, Round)    WEFT_UNARY(sqrt, Sqrt)      WEFT_UNARY(exp, Exp)
WEFT_UNARY(expm1, Expm1)    WEFT_UNARY(log, Log)        WEFT_UNARY(log2, Log2)
WEFT_UNARY(log10, Log10)    WEFT_UNARY(log1p, Log1p)    WEFT_UNARY(sin, Sin)
WEFT_UNARY(cos, Cos)        WEFT_UNARY(atan, Atan)      WEFT_UNARY(tanh, Tanh)
WEFT_UNARY(erf, Erf)
WEFT_BINARY(operator+, Add)         WEFT_BINARY(operator-, Sub)
WEFT_BINARY(operator*, Mul)         WEFT_BINARY(operator/, Div)
WEFT_BINARY(operator%, Rem)         WEFT_BINARY(pow, Pow)
WEFT_BINARY(max, Max)               WEFT_BINARY(min, Min)
WEFT_BINARY(copysign, CopySign)     WEFT_BINARY(operator&, And)
WEFT_BINARY(operator|, Or)          WEFT_BINARY(operator^, Xor)
WEFT_BINARY(operator<<, ShiftLeft)  WEFT_BINARY(operator>>, ShiftRight)
WEFT_BINARY(equal, Equal)           WEFT_BINARY(notEqual, NotEqual)
WEFT_BINARY(operator<, Less)        WEFT_BINARY(operator<=, LessEqual)
#undef WEFT_UNARY
#undef WEFT_BINARY

inline Expr operator>(Expr a, ExprOrNumber auto b) { return b < a; }
// clang-format on
inline Expr operator>=(Expr a, ExprOrNumber auto b) { return b <= a; }
inline Expr isNan(Expr x) { return notEqual(x, x); }
inline Expr square(Expr x) { return x * x; }
/// `a * b + c`, rounded once where the hardware can.
inline Expr mulAdd(Expr a, Expr b, Expr c) { return pointwise(Op::MulAdd, {a, b, c}); }
inline Expr where(Expr test, Expr a, Expr b) { return pointwise(Op::Select, {test, a, b}); }
inline Expr where(Expr test, Expr a, double b) { return where(test, a, a.constant(b)); }
inline Expr where(Expr test, double a, Expr b) { return where(test, b.constant(a), b); }
inline Expr sum(Expr x, DimMask dims) { return reduce(Op::Add, x, dims); }

}  // namespace weft
