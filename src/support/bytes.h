#pragma once

#include <ranges>
#include <string>
#include <type_traits>

namespace weft {

/// Appends a list to a cache key, length first, so that different lists never run together.
template <std::ranges::contiguous_range List>
void appendToKey(std::string& key, const List& list) {
  using Element = std::ranges::range_value_t<List>;
  static_assert(std::has_unique_object_representations_v<Element>, "padding would enter the key");
  const size_t count = std::ranges::size(list);
  key.append(reinterpret_cast<const char*>(&count), sizeof(count));
  key.append(reinterpret_cast<const char*>(std::ranges::data(list)), count * sizeof(Element));
}

/// Roughly what the heap spends on some vectors or strings.
template <typename... Lists>
size_t footprintOf(const Lists&... lists) {
  constexpr size_t kBlockOverhead = 24;
  return (... + (lists.capacity() == 0
                     ? 0
                     : kBlockOverhead + (lists.capacity() * sizeof(typename Lists::value_type))));
}

}  // namespace weft
