#include "torch/lazy/size_node.h"

#include "torch/lazy/count.h"
#include "torch/lazy/segment.h"

namespace weft::aten {
namespace {

using Node = c10::SymNode;

Node nodeOf(SizeNode::Value value) { return c10::make_intrusive<SizeNode>(std::move(value)); }

SizeNode* asOurs(c10::SymNodeImpl* node) { return dynamic_cast<SizeNode*>(node); }

Size sizeIn(c10::SymNodeImpl& node) {
  const SizeNode* own = asOurs(&node);
  return own != nullptr ? std::get<Size>(own->value()) : Size(node.guard_int(__FILE__, __LINE__));
}

Condition conditionIn(c10::SymNodeImpl& node) {
  const SizeNode* own = asOurs(&node);
  return own != nullptr ? std::get<Condition>(own->value())
                        : Condition(node.guard_bool(__FILE__, __LINE__));
}

double realIn(c10::SymNodeImpl& node) { return node.guard_float(__FILE__, __LINE__); }

/// `on_reals` gives a double or a bool.
template <typename OnSizes, typename OnReals>
Node combine(SizeNode& a, const Node& b, OnSizes on_sizes, OnReals on_reals) {
  if (a.is_int() && b->is_int()) return nodeOf(on_sizes(sizeIn(a), sizeIn(*b)));
  const auto result = on_reals(realIn(a), realIn(*b));
  if constexpr (std::same_as<decltype(result), const bool>) {
    return nodeOf(Condition(result));
  } else {
    return nodeOf(SizeNode::Value(std::in_place_type<double>, result));
  }
}

}  // namespace

Node SizeNode::add(const Node& other) { return combine(*this, other, std::plus(), std::plus()); }
Node SizeNode::sub(const Node& other) { return combine(*this, other, std::minus(), std::minus()); }
Node SizeNode::mul(const Node& other) {
  return combine(*this, other, std::multiplies(), std::multiplies());
}
Node SizeNode::truediv(const Node& other) { return wrap_float(realIn(*this) / realIn(*other)); }
Node SizeNode::pow(const Node& other) {
  return wrap_float(std::pow(realIn(*this), realIn(*other)));
}
Node SizeNode::floordiv(const Node& other) {
  return nodeOf(floorDivide(sizeIn(*this), sizeIn(*other)));
}
Node SizeNode::mod(const Node& other) { return nodeOf(modulo(sizeIn(*this), sizeIn(*other))); }
Node SizeNode::neg() { return mul(wrap_int(-1)); }
Node SizeNode::sym_min(const Node& other) {
  return combine(
      *this, other, [](const Size& a, const Size& b) { return minimum(a, b); }, std::ranges::min);
}
Node SizeNode::sym_max(const Node& other) {
  return combine(
      *this, other, [](const Size& a, const Size& b) { return maximum(a, b); }, std::ranges::max);
}
Node SizeNode::sym_float() { return wrap_float(realIn(*this)); }

Node SizeNode::eq(const Node& other) {
  if (!is_bool()) return combine(*this, other, Condition::equal, std::equal_to());
  const Condition a = conditionIn(*this);
  const Condition b = conditionIn(*other);
  return nodeOf((a & b) | ((!a) & (!b)));
}
Node SizeNode::ge(const Node& other) {
  return combine(*this, other, Condition::atLeast, std::greater_equal());
}
Node SizeNode::le(const Node& other) {
  return combine(
      *this, other, [](const Size& a, const Size& b) { return Condition::atLeast(b, a); },
      std::less_equal());
}
Node SizeNode::sym_and(const Node& other) {
  return nodeOf(conditionIn(*this) & conditionIn(*other));
}
Node SizeNode::sym_or(const Node& other) {
  return nodeOf(conditionIn(*this) | conditionIn(*other));
}
Node SizeNode::sym_not() { return nodeOf(!conditionIn(*this)); }

Node SizeNode::clone() { return nodeOf(value_); }
Node SizeNode::wrap_int(int64_t number) { return nodeOf(Size(number)); }
Node SizeNode::wrap_float(double number) {
  return nodeOf(Value(std::in_place_type<double>, number));
}
Node SizeNode::wrap_bool(bool truth) { return nodeOf(Condition(truth)); }

int64_t SizeNode::int_() { return is_bool() ? int64_t{bool_()} : resolve(sizeIn(*this)); }
bool SizeNode::bool_() { return resolve(conditionIn(*this)); }
double SizeNode::guard_float(const char* /*file*/, int64_t /*line*/) {
  return is_float() ? std::get<double>(value_) : static_cast<double>(int_());
}

bool SizeNode::expect_true(const char* file, int64_t /*line*/) {
  const Condition condition = conditionIn(*this);
  // PyTorch also expects two sizes to be equal where one may turn out to be 1, and broadcast.
  if (is_constant() || condition.asksForEquality()) return bool_();
  if (std::string_view(file).ends_with("TensorIndexing.h")) {
    checkLater(condition, ErrorKind::Index, "an index is out of bounds");
  } else {
    checkLater(condition, ErrorKind::Runtime, "a size does not suit its operator");
  }
  return true;
}

std::optional<int64_t> SizeNode::constant_int() {
  return is_int() ? std::get<Size>(value_).known() : std::nullopt;
}
std::optional<bool> SizeNode::constant_bool() {
  return is_bool() ? std::get<Condition>(value_).known() : std::nullopt;
}

std::string SizeNode::str() {
  if (is_float()) return c10::str(std::get<double>(value_));
  return is_int() ? sizeIn(*this).simplified().text() : conditionIn(*this).text();
}

c10::SymInt toSymInt(const Size& size) {
  const std::optional<int64_t> known = size.known();
  return known ? c10::SymInt(*known) : c10::SymInt(nodeOf(size));
}

c10::SymBool toSymBool(const Condition& condition) {
  const std::optional<bool> known = condition.known();
  return known ? c10::SymBool(*known) : c10::SymBool(nodeOf(condition));
}

Size toSize(const c10::SymInt& number) {
  if (const std::optional<int64_t> known = number.maybe_as_int()) return *known;
  require(asOurs(number.toSymNodeImplUnowned()) != nullptr);
  return sizeIn(*number.toSymNodeImplUnowned()).simplified();
}

std::vector<Size> toSizes(c10::SymIntArrayRef numbers) {
  std::vector<Size> sizes;
  for (const c10::SymInt& number : numbers) sizes.push_back(toSize(number));
  return sizes;
}

bool holdsSymbol(const c10::IValue& value) {
  if (value.isSymInt()) return asOurs(value.toSymInt().toSymNodeImplUnowned()) != nullptr;
  if (value.isSymBool()) return asOurs(value.toSymBool().toSymNodeImplUnowned()) != nullptr;
  if (value.isSymFloat()) return asOurs(value.toSymFloat().toSymNodeImplUnowned()) != nullptr;
  if (!value.isList() || !value.isSymIntList()) return false;
  // A list whose symbols are all known by now holds plain numbers, but still has the other type.
  return std::ranges::all_of(
      value.toListRef(), [](const c10::IValue& each) { return each.isInt() || holdsSymbol(each); });
}

c10::IValue withoutSymbols(const c10::IValue& value) {
  if (value.isSymBool()) return value.toSymBool().guard_bool(__FILE__, __LINE__);
  if (value.isSymFloat()) return value.toSymFloat().guard_float(__FILE__, __LINE__);
  if (!value.isList()) return value.toSymInt().guard_int(__FILE__, __LINE__);
  Ints numbers;
  for (const c10::IValue& each : value.toListRef()) numbers.push_back(withoutSymbols(each).toInt());
  return numbers;
}

}  // namespace weft::aten
