#include "stablehlo/attention.h"

#include <limits>

#include "stablehlo/arithmetic.h"
#include "stablehlo/products.h"
#include "stablehlo/reductions.h"
#include "stablehlo/views.h"

namespace weft::stablehlo {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

/// Each value is over batch, heads, positions, and features or keys.
class Heads {
 public:
  Heads(const Values& operands, const Attention& shape, DType type, const ScalarReader& scalar)
      : type_(type),
        query_(select(operands[0], shape.query)),
        key_(select(operands[1], shape.key)),
        value_(select(operands[2], shape.value)),
        scale_(scalar(shape.scale_slot, type)),
        scores_(againstKeys(query_, key_, 3) * scale_) {
    ensure(shape.key_count_slot < 0, "only the host's memory has rooms");
    Builder& builder = query_.builder();
    const Ints sizes = scores_.sizes();
    if (shape.mask) scores_ = scores_ + select(operands[3], *shape.mask);
    if (shape.is_causal) {
      const Type places{DType::I32, sizes};
      scores_ =
          choose(compare("LE", coordinates(builder, places, 3), coordinates(builder, places, 2)),
                 scores_, numberLike(scores_, kHidden));
    }
    if (!shape.drops) return;
    const auto word = [&](size_t i) {
      return convert(reshape(operands[i + (shape.mask ? 1 : 0)], {}), DType::U64);
    };
    const Value bits =
        compute(Op::RandomBits, {positions(builder, {DType::U64, sizes}) + word(3), word(4)});
    const Value coin = convert(compute(Op::ShiftRight, {bits, integerLike(bits, 11)}), DType::I64);
    kept_ = choose(compare("LT", coin, scalar(shape.scale_slot + 1, DType::I64)),
                   scalar(shape.scale_slot + 2, type), numberLike(scores_, 0));
  }

  Values forward() const {
    const Value highest = reduce(Op::Max, scores_, dimBit(3));
    const Value is_hidden = compare("EQ", highest, numberLike(highest, kHidden));
    const Value shift = choose(is_hidden, numberLike(highest, 0), highest);
    const Value weights = compute(Op::Exp, {scores_ - expand(shift, scores_.sizes())});
    const Value sums =
        choose(is_hidden, numberLike(highest, 1), reduce(Op::Add, weights, dimBit(3)));
    const Value mixed = againstKeys(rounded(dropped(weights)), value_, 2);
    return {withHeadsInside(mixed / expand(sums, mixed.sizes())), shift + compute(Op::Log, {sums})};
  }

  Values backward(Value gradient, Value log_sums, Value dots) const {
    const auto ofEachQuery = [&](Value x) { return spread(x, {0, 1, 2}, scores_.sizes()); };
    const Value chances = compute(Op::Exp, {scores_ - ofEachQuery(log_sums)});
    const Value of_scores =
        rounded(chances * (dropped(againstKeys(gradient, value_, 3)) - ofEachQuery(dots)));
    return {withHeadsInside(againstKeys(of_scores, key_, 2) * scale_),
            withHeadsInside(overQueries(of_scores, query_) * scale_),
            withHeadsInside(overQueries(rounded(dropped(chances)), gradient))};
  }

 private:
  static Value withHeadsInside(Value x) { return transpose(x, {0, 2, 1, 3}); }
  Value dropped(Value x) const { return kept_ ? x * *kept_ : x; }
  Value rounded(Value x) const { return cast(x, query_.element()); }

  /// The queries of the heads that share a key become rows of one head.
  Value shared(Value x) const {
    const Ints& sizes = x.sizes();
    const int64_t heads = key_.sizes()[1];
    return reshape(x, {sizes[0], heads, sizes[1] / heads * sizes[2], sizes[3]});
  }

  /// Sums over the last dimension of something for each query, and `dim` of something for each key.
  Value againstKeys(Value x, Value keys, int64_t dim) const {
    Ints sizes = x.sizes();
    sizes[3] = keys.sizes()[dim == 3 ? 2 : 3];
    return reshape(dot(shared(x), keys, {{0, 1}, {0, 1}}, {{3}, {dim}}, type_), sizes);
  }

  Value overQueries(Value scores, Value x) const {
    return dot(shared(scores), shared(x), {{0, 1}, {0, 1}}, {{2}, {2}}, type_);
  }

  DType type_;
  Value query_;
  Value key_;
  Value value_;
  Value scale_;
  Value scores_;
  /// The factor of each probability, with dropout.
  std::optional<Value> kept_;
};

}  // namespace

Values attend(Op op, const Values& operands, const Attention& shape, DType type,
              const ScalarReader& scalar) {
  const Heads heads(operands, shape, type, scalar);
  if (op == Op::Attend) return heads.forward();
  const auto last = std::span(operands).last(3);
  return heads.backward(select(last[0], shape.gradient), last[1], last[2]);
}

}  // namespace weft::stablehlo
