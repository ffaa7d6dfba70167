#include "passes/body_builder.h"

#include <algorithm>
#include <string_view>

namespace weft {

size_t BodyBuilder::Hash::operator()(const Instruction& instruction) const {
  static_assert(std::has_unique_object_representations_v<Instruction>);
  return std::hash<std::string_view>()(
      {reinterpret_cast<const char*>(&instruction), sizeof(instruction)});
}

ValueId BodyBuilder::add(const Instruction& instruction) {
  const auto [entry, is_new] =
      known_.try_emplace(instruction, static_cast<ValueId>(body_.code.size()));
  if (is_new) body_.code.push_back(instruction);
  return entry->second;
}

ValueId BodyBuilder::add(Instruction instruction, const Affine& address) {
  const auto found = std::ranges::find(body_.addresses, address);
  instruction.address = static_cast<int32_t>(found - body_.addresses.begin());
  if (found == body_.addresses.end()) body_.addresses.push_back(address);
  return add(instruction);
}

}  // namespace weft
