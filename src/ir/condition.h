#pragma once

#include "ir/size.h"

namespace weft {

/// A statement about sizes.
class Condition {
 public:
  explicit Condition(bool truth) : Condition(Kind::NonNegative, truth ? 0 : -1) {}

  static Condition equal(const Size& a, const Size& b);
  static Condition atLeast(const Size& a, const Size& b);
  Condition operator!() const;
  friend Condition operator&(const Condition& a, const Condition& b);
  friend Condition operator|(const Condition& a, const Condition& b) { return !((!a) & (!b)); }

  /// Its truth, if that needs no wait.
  std::optional<bool> known() const;
  bool isKnownToHold() const { return known().value_or(false); }
  bool evaluate(const Valuation& valuation) const;
  /// Takes it as true from now on. Someone has to check that.
  void assume() const;

  bool asksForEquality() const;
  void collectSymbols(Symbols& symbols) const;
  std::string text() const;

 private:
  enum class Kind : uint8_t { NonNegative, Zero, NonZero, All, Any };

  Condition(Kind kind, Size size) : kind_(kind), size_(std::move(size)) {}
  Condition(Kind kind, std::vector<Condition> parts) : kind_(kind), parts_(std::move(parts)) {}

  bool isCompound() const { return kind_ == Kind::All || kind_ == Kind::Any; }
  bool wasAssumed() const;
  /// Returns whether the bounds of the symbol now say all that this does.
  bool narrow(const Size::Linear& linear, Symbol::Assumptions& assumed) const;

  Kind kind_;
  Size size_;
  std::vector<Condition> parts_;
};

}  // namespace weft
