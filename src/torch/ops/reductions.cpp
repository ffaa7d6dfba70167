#include "torch/device/selection.h"
#include "torch/library/call.h"
#include "torch/ops/formulas.h"

namespace weft::aten {
namespace {

using OptionalType = std::optional<at::ScalarType>;

/// The dimensions of one reduction, and the shape of its result.
class Reduction {
 public:
  /// No dimensions means all of them.
  Reduction(const Tensor& self, const Ints& dims, bool keep) {
    require(self.dim() < 64 && !isWideUnsigned(typeOf(self)));
    for (const int64_t dim : dims) {
      const DimMask bit = dimBit(wrapDim(dim, self.dim()));
      require((dims_ & bit) == 0);
      dims_ |= bit;
    }
    if (dims.empty()) dims_ = dimBit(self.dim()) - 1;
    for (int64_t d = 0; d < self.dim(); ++d) {
      const bool reduced = (dims_ & dimBit(d)) != 0;
      if (keep || !reduced) result_sizes_.push_back(reduced ? 1 : self.size(d));
      reduced_sizes_.push_back(reduced ? self.size(d) : 1);
    }
  }

  DimMask dims() const { return dims_; }
  int64_t count() const { return product(reduced_sizes_); }
  Tensor result(Expr value, DType type) const {
    return tensorOf(value.to(type).reshape(result_sizes_));
  }

  /// The first position at which `x` equals `extreme`, where a NaN counts as the extreme.
  Tensor firstPosition(Expr x, Expr extreme) const {
    // Narrow positions fill twice as many lanes.
    const DType type = count() < (int64_t{1} << 31) ? DType::I32 : DType::I64;
    const Expr positions = iota(x.graph(), reduced_sizes_).to(type);
    const Expr found = where(equal(x, extreme) | isNan(x), positions, number(count(), type));
    return result(reduce(Op::Min, found, dims_), DType::I64);
  }

 private:
  DimMask dims_ = 0;
  Ints result_sizes_;
  Ints reduced_sizes_;
};

Expr readAs(const Tensor& self, DType type) {
  require(!isWideUnsigned(type));
  return read(self).to(type).to(mathType(type));
}

/// From this many terms on, eager's order of addition depends on the hardware.
constexpr int64_t kShortSum = 16;

/// Adds a few dense floats in eager's order and precision. Where large terms cancel, as in the
/// gradient of a scale, the order decides the result. Positions are arguments, so that one kernel
/// serves every length.
Expr shortSum(const Tensor& self) {
  const int64_t count = self.numel();
  Ints order(count);
  std::iota(order.begin(), order.end(), 0);
  // What does not fill a vector of 8 goes first, or else follows the first of 4 partial sums.
  if (count >= 8) {
    std::ranges::rotate(order, order.begin() + 8);
  } else if (count > 4) {
    std::rotate(order.begin() + 1, order.begin() + 4, order.end());
  }
  order.resize(kShortSum - 1, -1);
  const auto [source, layout] = readStorage(self);
  Expr result = source.constant(0);
  for (const int64_t place : order) {
    const Index index{number(place, DType::I64), {count, 1}};
    const Expr term = gather(source, {{}, {}, layout.offset}, std::array{index});
    result = result + where(index.value < 0, 0, term);
  }
  return result;
}

template <Op Combiner>
Tensor total(const Tensor& self, const Ints& dims, bool keep, OptionalType wanted) {
  const Reduction r(self, dims, keep);
  const DType type =
      typeOf(wanted.value_or(self.is_floating_point() ? self.scalar_type() : at::kLong));
  // Eager rounds a 16-bit product at each step.
  require(Combiner == Op::Add || !isNarrowFloat(type));
  if (Combiner == Op::Add && type == DType::F32 && typeOf(self) == type && r.count() > 2 &&
      !capabilities().compiles_whole_graphs && r.count() < kShortSum && r.count() == self.numel() &&
      self.is_non_overlapping_and_dense()) {
    return r.result(shortSum(self), type);
  }
  return r.result(reduce(Combiner, readAs(self, type), r.dims()), type);
}

template <Op Combiner>
Tensor runningTotal(const Tensor& self, int64_t dim, OptionalType wanted) {
  const DType type =
      typeOf(wanted.value_or(self.is_floating_point() ? self.scalar_type() : at::kLong));
  require(type != DType::Bool && self.dim() < 64);
  const size_t along = wrapDim(dim, self.dim());
  // Where few threads share a row, a few long ones are better left to the library.
  constexpr int64_t kLongRow = 32768;
  constexpr int64_t kFewRows = 32;
  require(capabilities().scans_long_rows || self.dim() == 0 || self.sizes()[along] < kLongRow ||
          self.numel() / self.sizes()[along] > kFewRows);
  return tensorOf(scan(Combiner, readAs(self, type), along).to(type));
}

Tensor nanSum(const Tensor& self, const Ints& dims, bool keep, OptionalType wanted) {
  const Reduction r(self, dims, keep);
  const DType type = floatTypeOf(self);
  require(!wanted || wanted == self.scalar_type());
  const Expr x = readAs(self, type);
  return r.result(sum(where(isNan(x), 0, x), r.dims()), type);
}

/// Beyond this many on both sides, the library's sort takes fewer steps than all the pairs.
constexpr int64_t kMaxPairedElements = 64;

bool hasFewPairs(Arguments arguments) {
  return std::min(arguments[0].toTensor().numel(), arguments[1].toTensor().numel()) <=
         kMaxPairedElements;
}

Tensor isMember(const Tensor& elements, const Tensor& set, bool is_unique, bool inverts) {
  const DType type = typeOf(elements);
  require(type == typeOf(set) && type != DType::Bool && !isFloat8(type));
  // If that promise is broken, the library's answer depends on how it searches.
  require(!is_unique);
  const Expr matches = equal(readAs(elements, type).reshape(Ints{elements.numel(), 1}),
                             readAs(set, type).reshape(Ints{set.numel()}));
  const Expr found = reduce(Op::Max, matches, dimBit(1)).reshape(elements.sizes());
  return tensorOf(inverts ? ~found : found);
}

Tensor average(const Tensor& self, const Ints& dims, bool keep, OptionalType wanted) {
  const Reduction r(self, dims, keep);
  const DType type = typeOf(wanted.value_or(self.scalar_type()));
  require(isFloat(type));
  return r.result(mean(read(self).to(mathType(type)), r.dims()), type);
}

template <Op Combiner>
Tensor extreme(const Tensor& self, const Ints& dims, bool keep) {
  const Reduction r(self, dims, keep);
  return r.result(reduce(Combiner, readAs(self, typeOf(self)), r.dims()), typeOf(self));
}

template <Op Combiner>
Results extremeAndPosition(const Tensor& self, const Ints& dims, bool keep) {
  const Reduction r(self, dims, keep);
  const Expr x = readAs(self, typeOf(self));
  const Expr value = reduce(Combiner, x, r.dims());
  return {r.result(value, typeOf(self)), r.firstPosition(x, value)};
}

template <Op Combiner>
Tensor position(const Tensor& self, const Ints& dims, bool keep) {
  require(self.scalar_type() != at::kBool);
  return extremeAndPosition<Combiner>(self, dims, keep)[1];
}

template <Op Combiner>
Tensor logical(const Tensor& self, const Ints& dims, bool keep) {
  const Reduction r(self, dims, keep);
  return r.result(reduce(Combiner, readAs(self, DType::Bool), r.dims()),
                  self.scalar_type() == at::kByte ? DType::U8 : DType::Bool);
}

/// Here an empty list means no dimensions, and only an absent one means all.
template <Op Combiner>
Tensor logicalOverList(const Tensor& self, const std::optional<Ints>& dims, bool keep) {
  if (dims && dims->empty()) {
    const DType type = self.scalar_type() == at::kByte ? DType::U8 : DType::Bool;
    return tensorOf(read(self).to(DType::Bool).to(type));
  }
  return logical<Combiner>(self, dims.value_or(Ints()), keep);
}

Tensor countNonzero(const Tensor& self, const Ints& dims) {
  const Reduction r(self, dims, false);
  return r.result(sum(readAs(self, DType::Bool).to(DType::I64), r.dims()), DType::I64);
}

template <bool TakesRoot>
Results spreadAndMean(const Tensor& self, const Ints& dims, const std::optional<Scalar>& correction,
                      bool keep) {
  const Reduction r(self, dims, keep);
  const DType type = floatTypeOf(self);
  const double freedom = static_cast<double>(r.count()) - correction.value_or(1).toDouble();
  require(freedom > 0);
  // In doubles, as eager's is: the squares of large floats would overflow.
  const Expr x = read(self).to(DType::F64);
  const Expr centre = mean(x, r.dims());
  const Expr variance = sum(square(x - centre), r.dims()) / number(freedom, DType::F64);
  return {r.result(TakesRoot ? sqrt(variance) : variance, type), r.result(centre, type)};
}

template <bool TakesRoot>
Tensor spread(const Tensor& self, const Ints& dims, const std::optional<Scalar>& correction,
              bool keep) {
  return spreadAndMean<TakesRoot>(self, dims, correction, keep)[0];
}

Expr norm(Expr x, double order, const Reduction& r) {
  if (order == 0) return sum(notEqual(x, 0).to(x.type()), r.dims());
  if (order == 1 || r.count() == 1) return sum(abs(x), r.dims());
  if (order == 2) return sqrt(sum(square(x), r.dims()));
  if (std::isinf(order)) return reduce(order > 0 ? Op::Max : Op::Min, abs(x), r.dims());
  return pow(sum(pow(abs(x), number(order, x.type())), r.dims()), number(1 / order, x.type()));
}

Tensor vectorNorm(const Tensor& self, const Scalar& order, const Ints& dims, bool keep,
                  OptionalType wanted) {
  const Reduction r(self, dims, keep);
  const DType type = typeOf(wanted.value_or(self.scalar_type()));
  require(!order.isComplex() && self.is_floating_point() &&
          c10::promoteTypes(self.scalar_type(), scalarType(type)) == scalarType(type));
  return r.result(norm(readAs(self, type), order.toDouble(), r), type);
}

Tensor dot(const Tensor& self, const Tensor& other) {
  const DType type = typeOf(self);
  require(self.dim() == 1 && self.sizes() == other.sizes() && type != DType::Bool);
  const Reduction r(self, {}, false);
  return r.result(sum(readMath(self, type) * readMath(other, type), r.dims()), type);
}

template <Op Combiner>
void addExtremes(OperatorTable& table, const std::string& name, const std::string& logical_name) {
  table.lower(("a" + name).c_str(), extreme<Combiner>);
  table.lower(name.c_str(), [](const Tensor& self) { return extreme<Combiner>(self, {}, false); });
  table.lower((name + ".dim").c_str(), extremeAndPosition<Combiner>);
  table.lower(("arg" + name).c_str(), position<Combiner>);
  table.lower(logical_name.c_str(),
              [](const Tensor& self) { return logical<Combiner>(self, {}, false); });
  table.lower((logical_name + ".dim").c_str(), logical<Combiner>);
  table.lower((logical_name + ".dims").c_str(), logicalOverList<Combiner>);
}

}  // namespace

void addReductions(OperatorTable& table) {
  table.lower("sum.dim_IntList", total<Op::Add>);
  table.lower("prod.dim_int", total<Op::Mul>);
  table.lower("prod", [](const Tensor& self, OptionalType wanted) {
    return total<Op::Mul>(self, {}, false, wanted);
  });
  table.lower("cumsum", runningTotal<Op::Add>);
  table.lower("cumprod", runningTotal<Op::Mul>);
  table.lower("nansum", nanSum);
  table.lower("mean.dim", average);
  addExtremes<Op::Max>(table, "max", "any");
  addExtremes<Op::Min>(table, "min", "all");
  table.lower("aminmax", [](const Tensor& self, const Ints& dims, bool keep) {
    return Results{extreme<Op::Min>(self, dims, keep), extreme<Op::Max>(self, dims, keep)};
  });
  table.lower("count_nonzero.dim_IntList", countNonzero);
  table.lower("var.correction", spread<false>);
  table.lower("std.correction", spread<true>);
  table.lower("var_mean.correction", spreadAndMean<false>);
  table.lower("std_mean.correction", spreadAndMean<true>);
  table.lower("linalg_vector_norm", vectorNorm);
  table.lower("dot", dot);
  table.lowerIf("isin.Tensor_Tensor", hasFewPairs, isMember);
  // PyTorch's kernel for every device refuses this one, and the shape rule of the others is wrong.
  for (const char* name : {"mode.values", "isin.Scalar_Tensor", "isin.Scalar_Tensor_out"}) {
    table.library().impl(name, torch::CppFunction::makeFromBoxedFunction<callAtOnce>());
  }
}

}  // namespace weft::aten
