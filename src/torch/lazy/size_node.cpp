#include "torch/lazy/size_node.h"

#include "torch/lazy/postpone.h"

namespace weft::aten {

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

c10::SymInt toSymInt(const Size& size) {
  const std::optional<int64_t> known = size.known();
  return known ? c10::SymInt(*known) : c10::SymInt(SizeNode::nodeOf(size));
}

c10::SymBool toSymBool(const Condition& condition) {
  const std::optional<bool> known = condition.known();
  return known ? c10::SymBool(*known) : c10::SymBool(SizeNode::nodeOf(condition));
}

Size toSize(const c10::SymInt& number) {
  if (const std::optional<int64_t> known = number.maybe_as_int()) return *known;
  const SizeNode* own = SizeNode::asOurs(number.toSymNodeImplUnowned());
  require(own != nullptr);
  return std::get<Size>(own->value()).simplified();
}

std::vector<Size> toSizes(c10::SymIntArrayRef numbers) {
  std::vector<Size> sizes;
  for (const c10::SymInt& number : numbers) sizes.push_back(toSize(number));
  return sizes;
}

bool holdsSymbol(const c10::IValue& value) {
  const auto is_ours = [](const auto& number) {
    return SizeNode::asOurs(number.toSymNodeImplUnowned()) != nullptr;
  };
  if (value.isSymInt()) return is_ours(value.toSymInt());
  if (value.isSymBool()) return is_ours(value.toSymBool());
  if (value.isSymFloat()) return is_ours(value.toSymFloat());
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
