#include "passes/stage.h"

#include <algorithm>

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

const Instruction* Stage::findLoad(NodeId id) const {
  const auto found =
      std::ranges::find_if(body.code, [&](const Instruction& code) { return code.loads(id); });
  return found == body.code.end() ? nullptr : &*found;
}

int64_t iterationCount(const Loops& loops) {
  int64_t count = 1;
  for (const Loop& loop : loops) count *= loop.extent;
  return count;
}

int64_t innerCount(const Loops& loops) {
  int64_t count = 1;
  for (const Loop& loop : loops) count *= loop.inner ? loop.extent : 1;
  return count;
}

void coalesce(Loops& loops, std::vector<Affine>& addresses) {
  for (size_t d = loops.size(); d-- > 1;) {
    const auto continues = [&](const Affine& address) {
      return address.strides[d - 1] == address.strides[d] * loops[d].extent;
    };
    if (loops[d - 1].inner != loops[d].inner || !std::ranges::all_of(addresses, continues))
      continue;
    const auto before = static_cast<ptrdiff_t>(d - 1);
    loops[d].extent *= loops[d - 1].extent;
    loops.erase(loops.begin() + before);
    for (Affine& address : addresses) address.strides.erase(address.strides.begin() + before);
  }
}

}  // namespace weft
