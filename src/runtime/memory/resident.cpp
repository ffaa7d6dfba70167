#include "runtime/memory/resident.h"

namespace weft {
namespace {

/// The deleter of such memory.
struct ResidentOwner {
  void operator()(std::byte* /*data*/) { value.reset(); }

  std::unique_ptr<Resident> value;
};

}  // namespace

Memory Resident::asMemory(std::unique_ptr<Resident> value) {
  auto* name = reinterpret_cast<std::byte*>(value.get());
  return {name, ResidentOwner{std::move(value)}};
}

Resident* Resident::behind(const Memory& memory) {
  const auto* owner = std::get_deleter<ResidentOwner>(memory);
  return owner == nullptr ? nullptr : owner->value.get();
}

}  // namespace weft
