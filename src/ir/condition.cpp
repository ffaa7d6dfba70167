#include "ir/condition.h"

#include <algorithm>
#include <cmath>

namespace weft {
namespace {

/// For one symbol. Any more are checked, but not remembered.
constexpr size_t kMaxFacts = 64;

}  // namespace

Condition Condition::equal(const Size& a, const Size& b) {
  // Bounds go first, because the difference from a huge constant may overflow.
  if (a.bounds().low > b.bounds().high || b.bounds().low > a.bounds().high) return Condition(false);
  return {Kind::Zero, a - b};
}

Condition Condition::atLeast(const Size& a, const Size& b) {
  if (a.bounds().low >= b.bounds().high) return Condition(true);
  if (a.bounds().high < b.bounds().low) return Condition(false);
  return {Kind::NonNegative, a - b};
}

Condition Condition::operator!() const {
  if (kind_ == Kind::NonNegative) return {kind_, Size(-1) - size_};
  if (!isCompound()) return {kind_ == Kind::Zero ? Kind::NonZero : Kind::Zero, size_};
  std::vector<Condition> opposites;
  opposites.reserve(parts_.size());
  for (const Condition& part : parts_) opposites.push_back(!part);
  return {kind_ == Kind::All ? Kind::Any : Kind::All, std::move(opposites)};
}

Condition operator&(const Condition& a, const Condition& b) {
  if (const std::optional<bool> first = a.known()) return *first ? b : a;
  if (const std::optional<bool> second = b.known()) return *second ? a : b;
  // Flat, so that a long chain needs no deep recursion.
  std::vector parts = a.kind_ == Condition::Kind::All ? a.parts_ : std::vector{a};
  parts.push_back(b);
  return {Condition::Kind::All, std::move(parts)};
}

bool Condition::wasAssumed() const {
  Symbols symbols;
  collectSymbols(symbols);
  const std::vector<std::string> facts = symbols[0]->assumptions().facts;
  return std::ranges::count(facts, text()) > 0 ||
         (kind_ != Kind::NonNegative &&
          std::ranges::count(facts, Condition(kind_, size_ * -1).text()) > 0);
}

std::optional<bool> Condition::known() const {
  if (isCompound()) {
    const bool decisive = kind_ == Kind::Any;
    std::optional<bool> truth = !decisive;
    for (const Condition& part : parts_) {
      const std::optional<bool> each = part.known();
      if (each == decisive) return decisive;
      if (!each) truth.reset();
    }
    return truth;
  }
  const Condition simple(kind_, size_.simplified());
  const auto [low, high] = simple.size_.bounds();
  if (kind_ == Kind::NonNegative) {
    if (low >= 0 || high < 0) return low >= 0;
  } else if (low > 0 || high < 0 || low == high) {
    return (low == 0) == (kind_ == Kind::Zero);
  }
  if (simple.wasAssumed()) return true;
  if ((!simple).wasAssumed()) return false;
  return std::nullopt;
}

bool Condition::evaluate(const Valuation& valuation) const {
  const auto holds = [&](const Condition& part) { return part.evaluate(valuation); };
  switch (kind_) {
    case Kind::NonNegative: return size_.evaluate(valuation) >= 0;
    case Kind::Zero: return size_.evaluate(valuation) == 0;
    case Kind::NonZero: return size_.evaluate(valuation) != 0;
    case Kind::All: return std::ranges::all_of(parts_, holds);
    default: return std::ranges::any_of(parts_, holds);
  }
}

bool Condition::narrow(const Size::Linear& linear, Symbol::Assumptions& assumed) const {
  if (kind_ == Kind::Zero && std::abs(linear.factor) == 1) {
    assumed.equal = linear.rest * -linear.factor;
    return true;
  }
  const std::optional<int64_t> rest = linear.rest.known();
  if (!rest || kind_ == Kind::Zero) return false;
  const long double root =
      -static_cast<long double>(*rest) / static_cast<long double>(linear.factor);
  auto& [low, high] = assumed.bounds;
  if (kind_ == Kind::NonZero) {
    if (root != low && root != high) return false;
    (root == low ? low : high) += root == low ? 1 : -1;
  } else if (linear.factor > 0) {
    low = std::max(low, std::ceil(root));
  } else {
    high = std::min(high, std::floor(root));
  }
  return true;
}

void Condition::assume() const {
  if (kind_ == Kind::All) {
    for (const Condition& part : parts_) part.assume();
  }
  if (isCompound() || known()) return;
  const Condition simple(kind_, size_.simplified());
  bool is_absorbed = false;
  if (const std::optional<Size::Linear> linear = simple.size_.asLinear()) {
    linear->symbol->assume(
        [&](Symbol::Assumptions& assumed) { is_absorbed = simple.narrow(*linear, assumed); });
  }
  if (is_absorbed) return;
  Symbols symbols;
  simple.collectSymbols(symbols);
  symbols[0]->assume([&](Symbol::Assumptions& assumed) {
    if (assumed.facts.size() < kMaxFacts) assumed.facts.push_back(simple.text());
  });
}

bool Condition::asksForEquality() const {
  return kind_ == Kind::Zero || std::ranges::any_of(parts_, &Condition::asksForEquality);
}

void Condition::collectSymbols(Symbols& symbols) const {
  size_.collectSymbols(symbols);
  for (const Condition& part : parts_) part.collectSymbols(symbols);
}

std::string Condition::text() const {
  if (kind_ == Kind::NonNegative) return size_.text() + " >= 0";
  if (!isCompound()) return size_.text() + (kind_ == Kind::Zero ? " == 0" : " != 0");
  std::string text;
  for (const Condition& part : parts_) {
    if (!text.empty()) text += kind_ == Kind::All ? " and " : " or ";
    text += part.isCompound() ? '(' + part.text() + ')' : part.text();
  }
  return text;
}

}  // namespace weft
