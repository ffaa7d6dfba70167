#pragma once

#include <ATen/core/ivalue.h>

#include <variant>

#include "ir/condition.h"

namespace weft::aten {

/// What PyTorch's SymInt, SymBool and SymFloat hold. A float is always known: making one waits.
class SizeNode final : public c10::SymNodeImpl {
 public:
  using Value = std::variant<Size, Condition, double>;
  using Node = c10::SymNode;

  explicit SizeNode(Value value) : value_(std::move(value)) {}

  const Value& value() const { return value_; }

  bool is_int() override { return std::holds_alternative<Size>(value_); }
  bool is_bool() override { return std::holds_alternative<Condition>(value_); }
  bool is_float() override { return std::holds_alternative<double>(value_); }

  Node add(const Node& other) override;
  Node sub(const Node& other) override;
  Node mul(const Node& other) override;
  Node truediv(const Node& other) override;
  Node pow(const Node& other) override;
  Node floordiv(const Node& other) override;
  Node mod(const Node& other) override;
  Node neg() override;
  Node sym_min(const Node& other) override;
  Node sym_max(const Node& other) override;
  Node sym_float() override;

  Node eq(const Node& other) override;
  Node ne(const Node& other) override { return eq(other)->sym_not(); }
  Node ge(const Node& other) override;
  Node le(const Node& other) override;
  Node gt(const Node& other) override { return le(other)->sym_not(); }
  Node lt(const Node& other) override { return ge(other)->sym_not(); }
  Node sym_and(const Node& other) override;
  Node sym_or(const Node& other) override;
  Node sym_not() override;
  Node sym_ite(const Node& yes, const Node& no) override { return bool_() ? yes : no; }

  Node clone() override;
  Node wrap_int(int64_t number) override;
  Node wrap_float(double number) override;
  Node wrap_bool(bool truth) override;

  // These may wait.
  int64_t int_() override;
  bool bool_() override;
  int64_t guard_int(const char* /*file*/, int64_t /*line*/) override { return int_(); }
  bool guard_bool(const char* /*file*/, int64_t /*line*/) override { return bool_(); }
  double guard_float(const char* file, int64_t line) override;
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
  std::optional<int64_t> constant_int() override;
  std::optional<bool> constant_bool() override;
  std::optional<int64_t> maybe_as_int() override { return constant_int(); }
  bool is_constant() override { return is_float() || constant_int() || constant_bool(); }
  bool is_symbolic() override { return !is_constant(); }
  bool has_hint() override { return is_constant(); }
  std::string str() override;

 private:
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
