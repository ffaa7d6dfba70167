#include "support/names.h"

#include <cstdint>
#include <functional>
#include <mutex>
#include <set>
#include <string>

namespace weft {

/// The number is the address of the one copy.
int64_t internName(std::string_view name) {
  static std::mutex mutex;
  static auto* const names = new std::set<std::string, std::less<>>();
  const std::scoped_lock lock(mutex);
  auto found = names->find(name);
  if (found == names->end()) found = names->emplace(name).first;
  return reinterpret_cast<int64_t>(&*found);
}

std::string_view internedName(int64_t number) {
  return *reinterpret_cast<const std::string*>(number);
}

}  // namespace weft
