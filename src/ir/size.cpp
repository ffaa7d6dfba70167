#include "ir/size.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <mutex>

namespace weft {
namespace {

/// Guards every symbol.
std::mutex symbol_mutex;
std::atomic<uint64_t> symbol_count = 0;
std::atomic<uint64_t> failure_count = 0;

int64_t exactSum(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result)) throw std::overflow_error("a size leaves 64 bits");
  return result;
}

int64_t exactProduct(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) throw std::overflow_error("a size leaves 64 bits");
  return result;
}

int64_t flooredQuotient(int64_t a, int64_t b) {
  if (b == 0) throw std::domain_error("a size is divided by zero");
  if (b == -1) return exactProduct(a, b);
  return (a / b) - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

template <typename Combine>
Bounds overCorners(Bounds a, Bounds b, Combine combine) {
  const auto [low, high] = std::minmax({combine(a.low, b.low), combine(a.low, b.high),
                                        combine(a.high, b.low), combine(a.high, b.high)});
  return {low, high};
}

}  // namespace

struct Size::Atom {
  Kind kind;
  std::shared_ptr<Symbol> symbol;
  Size left;
  Size right;
  /// Equal for equal atoms, and for no others.
  std::string text;

  Bounds bounds() const {
    if (kind == Kind::Symbol) return symbol->assumptions().bounds;
    const Bounds a = left.bounds();
    Bounds b = right.bounds();
    if (kind == Kind::Minimum) return {std::min(a.low, b.low), std::min(a.high, b.high)};
    if (kind == Kind::Maximum) return {std::max(a.low, b.low), std::max(a.high, b.high)};
    if (kind == Kind::Remainder) return {std::min(b.low + 1, 0.0L), std::max(b.high - 1, 0.0L)};
    if (b.low < 0) {
      const long double most = std::max(-a.low, a.high);
      return {-most, most};
    }
    b = {std::max(b.low, 1.0L), std::max(b.high, 1.0L)};
    return overCorners(a, b, [](long double x, long double y) { return std::floor(x / y); });
  }
};

Size::Size(std::shared_ptr<Symbol> symbol) : constant_(0) {
  std::string name = "u" + std::to_string(symbol->number());
  add({{std::make_shared<Atom>(Atom{Kind::Symbol, std::move(symbol), 0, 0, std::move(name)})}, 1});
}

int Size::compare(const Term& a, const Term& b) {
  for (size_t i = 0; i < std::min(a.factors.size(), b.factors.size()); ++i) {
    if (const int order = a.factors[i]->text.compare(b.factors[i]->text)) return order;
  }
  return static_cast<int>(std::ssize(a.factors) - std::ssize(b.factors));
}

void Size::add(Term term) {
  if (term.factors.empty()) {
    constant_ = exactSum(constant_, term.coefficient);
    return;
  }
  auto place =
      std::ranges::partition_point(terms_, [&](const Term& own) { return compare(own, term) < 0; });
  if (place != terms_.end() && compare(*place, term) == 0) {
    place->coefficient = exactSum(place->coefficient, term.coefficient);
  } else {
    place = terms_.insert(place, std::move(term));
  }
  if (place->coefficient == 0) terms_.erase(place);
}

Size operator+(const Size& a, const Size& b) {
  Size total = a;
  total.constant_ = exactSum(a.constant_, b.constant_);
  for (const Size::Term& term : b.terms_) total.add(term);
  return total;
}

Size operator*(const Size& a, const Size& b) {
  Size total = exactProduct(a.constant_, b.constant_);
  for (const auto& [factors, coefficient] : b.terms_) {
    total.add({factors, exactProduct(coefficient, a.constant_)});
  }
  for (const auto& [factors, coefficient] : a.terms_) {
    total.add({factors, exactProduct(coefficient, b.constant_)});
    for (const Size::Term& other : b.terms_) {
      Size::Term both{{}, exactProduct(coefficient, other.coefficient)};
      std::ranges::merge(factors, other.factors, std::back_inserter(both.factors), {},
                         &Size::Atom::text, &Size::Atom::text);
      total.add(std::move(both));
    }
  }
  return total;
}

bool operator==(const Size& a, const Size& b) {
  return a.constant_ == b.constant_ &&
         std::ranges::equal(a.terms_, b.terms_, [](const Size::Term& x, const Size::Term& y) {
           return x.coefficient == y.coefficient && Size::compare(x, y) == 0;
         });
}

Size Size::opaque(Kind kind, const Size& a, const Size& b) {
  static constexpr std::array kNames{"", "div(", "mod(", "min(", "max("};
  std::string text = kNames[static_cast<size_t>(kind)] + a.text() + ", " + b.text() + ")";
  Size size;
  size.add({{std::make_shared<Atom>(Atom{kind, nullptr, a, b, std::move(text)})}, 1});
  return size;
}

std::pair<Size, Size> Size::splitBy(const Size& divisor) const {
  const bool is_constant = divisor.terms_.empty();
  if (!is_constant && (divisor.terms_.size() > 1 || divisor.constant_ != 0)) return {0, *this};
  const Term by = is_constant ? Term{{}, divisor.constant_} : divisor.terms_[0];
  std::pair<Size, Size> parts;
  std::vector<Term> all = terms_;
  all.push_back({{}, constant_});
  for (Term& term : all) {
    Term quotient{{}, flooredQuotient(term.coefficient, by.coefficient)};
    std::ranges::set_difference(term.factors, by.factors, std::back_inserter(quotient.factors), {},
                                &Atom::text, &Atom::text);
    if (exactProduct(quotient.coefficient, by.coefficient) == term.coefficient &&
        quotient.factors.size() + by.factors.size() == term.factors.size()) {
      parts.first.add(std::move(quotient));
    } else {
      parts.second.add(std::move(term));
    }
  }
  return parts;
}

Size floorDivide(const Size& a, const Size& b) {
  if (a.terms_.empty() && b.terms_.empty()) return flooredQuotient(a.constant_, b.constant_);
  if (a == b) return 1;
  const auto [whole, rest] = a.splitBy(b);
  if (rest == 0) return whole;
  if (rest.terms_.empty() && b.terms_.empty()) return whole + floorDivide(rest, b);
  return whole + Size::opaque(Size::Kind::Quotient, rest, b);
}

Size modulo(const Size& a, const Size& b) {
  if (a == b && b != 0) return 0;
  const Size rest = a.splitBy(b).second;
  if (rest == 0) return 0;
  if (rest.terms_.empty() && b.terms_.empty()) return rest - (floorDivide(rest, b) * b);
  return Size::opaque(Size::Kind::Remainder, rest, b);
}

Size minimum(const Size& a, const Size& b) {
  const Bounds excess = (a - b).bounds();
  if (excess.low >= 0) return b;
  return excess.high <= 0 ? a : Size::opaque(Size::Kind::Minimum, a, b);
}

Size maximum(const Size& a, const Size& b) {
  const Bounds excess = (a - b).bounds();
  if (excess.low >= 0) return a;
  return excess.high <= 0 ? b : Size::opaque(Size::Kind::Maximum, a, b);
}

Size Size::apply(Kind kind, const Size& a, const Size& b) {
  switch (kind) {
    case Kind::Quotient: return floorDivide(a, b);
    case Kind::Remainder: return modulo(a, b);
    case Kind::Minimum: return minimum(a, b);
    default: return maximum(a, b);
  }
}

Size Size::substitute(const std::function<Size(const std::shared_ptr<Symbol>&)>& replace) const {
  Size total = constant_;
  for (const auto& [factors, coefficient] : terms_) {
    Size term = coefficient;
    for (const auto& atom : factors) {
      term = term * (atom->symbol ? replace(atom->symbol)
                                  : apply(atom->kind, atom->left.substitute(replace),
                                          atom->right.substitute(replace)));
    }
    total = total + term;
  }
  return total;
}

Size Size::simplified() const {
  if (terms_.empty()) return *this;
  return substitute([](const std::shared_ptr<Symbol>& symbol) -> Size {
    if (const std::optional<int64_t> value = symbol->value()) return *value;
    const Symbol::Assumptions assumed = symbol->assumptions();
    if (assumed.bounds.low == assumed.bounds.high) return static_cast<int64_t>(assumed.bounds.low);
    return assumed.equal ? assumed.equal->simplified() : Size(symbol);
  });
}

std::optional<int64_t> Size::known() const {
  const Size simple = simplified();
  return simple.terms_.empty() ? std::optional(simple.constant_) : std::nullopt;
}

int64_t Size::evaluate(const Valuation& valuation) const {
  if (terms_.empty()) return constant_;
  return substitute([&](const auto& symbol) { return Size(valuation(*symbol)); }).constant_;
}

Bounds Size::bounds() const {
  Bounds total{static_cast<long double>(constant_), static_cast<long double>(constant_)};
  for (const auto& [factors, coefficient] : terms_) {
    Bounds term = Size(coefficient).bounds();
    for (const auto& atom : factors) term = overCorners(term, atom->bounds(), std::multiplies());
    total = {total.low + term.low, total.high + term.high};
  }
  return total;
}

void Size::collectSymbols(Symbols& symbols) const {
  for (const Term& term : terms_) {
    for (const auto& atom : term.factors) {
      if (atom->symbol && std::ranges::count(symbols, atom->symbol) == 0) {
        symbols.push_back(atom->symbol);
      }
      atom->left.collectSymbols(symbols);
      atom->right.collectSymbols(symbols);
    }
  }
}

std::string Size::text() const {
  std::string text;
  const auto append = [&](int64_t coefficient, const std::string& variables) {
    std::string digits = std::to_string(coefficient).substr(coefficient < 0 ? 1 : 0);
    if (!text.empty()) text += coefficient < 0 ? " - " : " + ";
    if (text.empty() && coefficient < 0) text += '-';
    text += digits == "1" && !variables.empty() ? variables.substr(1) : digits + variables;
  };
  for (const auto& [factors, coefficient] : terms_) {
    std::string variables;
    for (const auto& atom : factors) variables += '*' + atom->text;
    append(coefficient, variables);
  }
  if (constant_ != 0 || terms_.empty()) append(constant_, "");
  return text;
}

std::optional<Size::Linear> Size::asLinear() const {
  Symbols all;
  collectSymbols(all);
  if (all.empty()) return std::nullopt;
  const std::shared_ptr<Symbol> newest = std::ranges::max(all, {}, &Symbol::number);
  const auto alone = std::ranges::find_if(terms_, [&](const Term& term) {
    return term.factors.size() == 1 && term.factors[0]->symbol == newest;
  });
  if (alone == terms_.end()) return std::nullopt;
  Size rest = *this - (Size(newest) * alone->coefficient);
  Symbols others;
  rest.collectSymbols(others);
  if (others.size() == all.size()) return std::nullopt;
  return Linear{alone->coefficient, newest, std::move(rest)};
}

Symbol::Symbol(Bounds bounds)
    : number_(symbol_count++),
      bounds_{bounds.low, std::min<long double>(bounds.high, Size::kMaxCount)},
      assumptions_{bounds_} {}

std::optional<int64_t> Symbol::value() const {
  const std::scoped_lock lock(symbol_mutex);
  return value_;
}

void Symbol::setValue(int64_t value) {
  const std::scoped_lock lock(symbol_mutex);
  value_ = value;
}

Symbol::Assumptions Symbol::assumptions() const {
  const std::scoped_lock lock(symbol_mutex);
  return assumed_at_ == failure_count ? assumptions_ : Assumptions{bounds_};
}

void Symbol::assume(const std::function<void(Assumptions&)>& change) {
  const uint64_t now = failure_count;
  Assumptions changed = assumptions();
  change(changed);
  const std::scoped_lock lock(symbol_mutex);
  // The old ones may own symbols, which must not be destroyed under the lock.
  std::swap(assumptions_, changed);
  assumed_at_ = now;
}

void Symbol::noteFailure() { ++failure_count; }

uint64_t Symbol::failureCount() { return failure_count; }

}  // namespace weft
