#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "support/immovable.h"
#include "support/ints.h"

// Sizes that depend on data, and what can be told about them before they are known.

namespace weft {

class Symbol;
using Symbols = std::vector<std::shared_ptr<Symbol>>;
/// Gives a symbol's value.
using Valuation = std::function<int64_t(Symbol&)>;

/// Inclusive. The type holds every int64_t exactly, and products without overflow.
struct Bounds {
  long double low;
  long double high;
};

/// A polynomial with whole coefficients, in a normal form. Its variables are symbols, and the
/// quotients, remainders, minima and maxima that do not simplify.
class Size {
 public:
  /// No symbol is larger.
  static constexpr int64_t kMaxCount = int64_t{1} << 48;

  Size(int64_t constant = 0) : constant_(constant) {}
  explicit Size(std::shared_ptr<Symbol> symbol);

  // These throw std::overflow_error if a coefficient leaves 64 bits.
  friend Size operator+(const Size& a, const Size& b);
  friend Size operator*(const Size& a, const Size& b);
  friend Size operator-(const Size& a, const Size& b) { return a + (b * -1); }
  /// As in Python.
  friend Size floorDivide(const Size& a, const Size& b);
  friend Size modulo(const Size& a, const Size& b);
  friend Size minimum(const Size& a, const Size& b);
  friend Size maximum(const Size& a, const Size& b);
  /// Whether the two have the same form.
  friend bool operator==(const Size& a, const Size& b);

  /// With all that has been learnt of its symbols.
  Size simplified() const;
  /// Its value, if that needs no wait.
  std::optional<int64_t> known() const;
  Bounds bounds() const;
  int64_t evaluate(const Valuation& valuation) const;
  /// Adds those that are not there yet.
  void collectSymbols(Symbols& symbols) const;
  /// Such as "2*u0 - 3".
  std::string text() const;

  /// `factor * symbol + rest`.
  struct Linear;
  /// If its newest symbol stands alone in one term, and nowhere else.
  std::optional<Linear> asLinear() const;

 private:
  enum class Kind : uint8_t { Symbol, Quotient, Remainder, Minimum, Maximum };
  struct Atom;
  struct Term {
    /// In order of their texts.
    std::vector<std::shared_ptr<const Atom>> factors;
    int64_t coefficient;
  };

  static int compare(const Term& a, const Term& b);
  static Size opaque(Kind kind, const Size& a, const Size& b);
  static Size apply(Kind kind, const Size& a, const Size& b);
  /// The quotient of the terms that `divisor`, a single term, divides; and the other terms.
  std::pair<Size, Size> splitBy(const Size& divisor) const;
  /// Puts a size in each symbol's place.
  Size substitute(const std::function<Size(const std::shared_ptr<Symbol>&)>& replace) const;
  void add(Term term);

  std::vector<Term> terms_;
  int64_t constant_;
};

struct Size::Linear {
  int64_t factor;
  std::shared_ptr<Symbol> symbol;
  Size rest;
};

/// A count that is not known yet. Any thread may use it.
class Symbol : Immovable {
 public:
  /// What checks have promised, which has yet to be seen.
  struct Assumptions {
    Bounds bounds;
    /// In older symbols.
    std::optional<Size> equal;
    /// The texts of other conditions.
    std::vector<std::string> facts;
  };

  explicit Symbol(Bounds bounds);
  virtual ~Symbol() = default;

  /// Later symbols have higher ones.
  uint64_t number() const { return number_; }
  std::optional<int64_t> value() const;
  void setValue(int64_t value);

  Assumptions assumptions() const;
  void assume(const std::function<void(Assumptions&)>& change);
  /// After a failure, a promise may be broken or unchecked. So all of them are forgotten.
  static void noteFailure();
  static uint64_t failureCount();

 private:
  uint64_t number_;
  Bounds bounds_;
  std::optional<int64_t> value_;
  Assumptions assumptions_;
  uint64_t assumed_at_ = failureCount();
};

}  // namespace weft
