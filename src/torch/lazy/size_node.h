#pragma once

#include <ATen/core/ivalue.h>

#include <variant>

#include "torch/lazy/count.h"

namespace weft::aten {

/// What PyTorch's SymInt, SymBool and SymFloat hold. A float is always known: making one waits.
class SizeNode final : public c10::SymNodeImpl {
 public:
  using Value = std::variant<Size, Condition, double>;
  using Node = c10::SymNode;

  explicit SizeNode(Value value) : value_(std::move(value)) {}

  static Node nodeOf(Value value) { return c10::make_intrusive<SizeNode>(std::move(value)); }
  /// Null for a node that is not the device's.
  static SizeNode* asOurs(c10::SymNodeImpl* node) { return dynamic_cast<SizeNode*>(node); }

  const Value& value() const { return value_; }

  bool is_int() override { return std::holds_alternative<Size>(value_); }
  bool is_bool() override { return std::holds_alternative<Condition>(value_); }
  bool is_float() override { return std::holds_alternative<double>(value_); }

  Node add(const Node& other) override { return combine(other, std::plus(), std::plus()); }
  Node sub(const Node& other) override { return combine(other, std::minus(), std::minus()); }
  Node mul(const Node& other) override {
    return combine(other, std::multiplies(), std::multiplies());
  }
  Node truediv(const Node& other) override { return wrap_float(realIn(*this) / realIn(*other)); }
  Node pow(const Node& other) override {
    return wrap_float(std::pow(realIn(*this), realIn(*other)));
  }
  Node floordiv(const Node& other) override {
    return nodeOf(floorDivide(sizeIn(*this), sizeIn(*other)));
  }
  Node mod(const Node& other) override { return nodeOf(modulo(sizeIn(*this), sizeIn(*other))); }
  Node neg() override { return mul(wrap_int(-1)); }
  Node sym_min(const Node& other) override {
    return combine(
        other, [](const Size& a, const Size& b) { return minimum(a, b); }, std::ranges::min);
  }
  Node sym_max(const Node& other) override {
    return combine(
        other, [](const Size& a, const Size& b) { return maximum(a, b); }, std::ranges::max);
  }
  Node sym_float() override { return wrap_float(realIn(*this)); }

  Node eq(const Node& other) override {
    if (!is_bool()) return combine(other, Condition::equal, std::equal_to());
    const Condition a = conditionIn(*this);
    const Condition b = conditionIn(*other);
    return nodeOf((a & b) | ((!a) & (!b)));
  }
  Node ne(const Node& other) override { return eq(other)->sym_not(); }
  Node ge(const Node& other) override {
    return combine(other, Condition::atLeast, std::greater_equal());
  }
  Node le(const Node& other) override {
    return combine(
        other, [](const Size& a, const Size& b) { return Condition::atLeast(b, a); },
        std::less_equal());
  }
  Node gt(const Node& other) override { return le(other)->sym_not(); }
  Node lt(const Node& other) override { return ge(other)->sym_not(); }
  Node sym_and(const Node& other) override {
    return nodeOf(conditionIn(*this) & conditionIn(*other));
  }
  Node sym_or(const Node& other) override {
    return nodeOf(conditionIn(*this) | conditionIn(*other));
  }
  Node sym_not() override { return nodeOf(!conditionIn(*this)); }
  Node sym_ite(const Node& yes, const Node& no) override { return bool_() ? yes : no; }

  Node clone() override { return nodeOf(value_); }
  Node wrap_int(int64_t number) override { return nodeOf(Size(number)); }
  Node wrap_float(double number) override {
    return nodeOf(Value(std::in_place_type<double>, number));
  }
  Node wrap_bool(bool truth) override { return nodeOf(Condition(truth)); }

  // These may wait.
  int64_t int_() override { return is_bool() ? int64_t{bool_()} : resolve(sizeIn(*this)); }
  bool bool_() override { return resolve(conditionIn(*this)); }
  int64_t guard_int(const char* /*file*/, int64_t /*line*/) override { return int_(); }
  bool guard_bool(const char* /*file*/, int64_t /*line*/) override { return bool_(); }
  double guard_float(const char* /*file*/, int64_t /*line*/) override {
    return is_float() ? std::get<double>(value_) : static_cast<double>(int_());
  }
  bool expect_true(const char* file, int64_t line) override;

  // These never do.
  bool guard_or_false(const char* /*file*/, int64_t /*line*/) override {
    return constant_bool().value_or(false);
  }
  bool guard_or_true(const char* /*file*/, int64_t /*line*/) override {
    return constant_bool().value_or(true);
  }
  bool statically_known_true(const char* file, int64_t line) override {
    return guard_or_false(file, line);
  }
  std::optional<int64_t> constant_int() override {
    return is_int() ? std::get<Size>(value_).known() : std::nullopt;
  }
  std::optional<bool> constant_bool() override {
    return is_bool() ? std::get<Condition>(value_).known() : std::nullopt;
  }
  std::optional<int64_t> maybe_as_int() override { return constant_int(); }
  bool is_constant() override { return is_float() || constant_int() || constant_bool(); }
  bool is_symbolic() override { return !is_constant(); }
  bool has_hint() override { return is_constant(); }
  std::string str() override {
    if (is_float()) return c10::str(std::get<double>(value_));
    return is_int() ? sizeIn(*this).simplified().text() : conditionIn(*this).text();
  }

 private:
  static Size sizeIn(c10::SymNodeImpl& node) {
    const SizeNode* own = asOurs(&node);
    return own != nullptr ? std::get<Size>(own->value()) : Size(node.guard_int(__FILE__, __LINE__));
  }

  static Condition conditionIn(c10::SymNodeImpl& node) {
    const SizeNode* own = asOurs(&node);
    return own != nullptr ? std::get<Condition>(own->value())
                          : Condition(node.guard_bool(__FILE__, __LINE__));
  }

  static double realIn(c10::SymNodeImpl& node) { return node.guard_float(__FILE__, __LINE__); }

  /// `on_reals` gives a double or a bool.
  template <typename OnSizes, typename OnReals>
  Node combine(const Node& other, OnSizes on_sizes, OnReals on_reals) {
    if (is_int() && other->is_int()) return nodeOf(on_sizes(sizeIn(*this), sizeIn(*other)));
    const auto result = on_reals(realIn(*this), realIn(*other));
    if constexpr (std::same_as<decltype(result), const bool>) {
      return wrap_bool(result);
    } else {
      return wrap_float(result);
    }
  }

  Value value_;
};

c10::SymInt toSymInt(const Size& size);
c10::SymBool toSymBool(const Condition& condition);
/// Declines a symbol that is not the device's.
Size toSize(const c10::SymInt& number);
std::vector<Size> toSizes(c10::SymIntArrayRef numbers);

/// Whether an argument is one of the device's symbolic numbers, or a list with one.
bool holdsSymbol(const c10::IValue& value);
/// The same with plain numbers, for which it may wait.
c10::IValue withoutSymbols(const c10::IValue& value);

}  // namespace weft::aten
