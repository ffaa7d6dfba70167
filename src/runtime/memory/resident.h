#pragma once

#include "ir/sharding.h"
#include "runtime/memory/pool.h"

namespace weft {

/// A value that another runtime holds, at no address. It passes for Memory, which is fine for
/// whatever only hands it on. Whatever reads the bytes goes through `readable`.
class Resident : Immovable {
 public:
  virtual ~Resident() = default;

  static Memory asMemory(std::unique_ptr<Resident> value);
  /// Null for any other memory.
  static Resident* behind(const Memory& memory);

  /// A row-major copy in the host's memory, which must not be written to.
  virtual Memory download() const = 0;
  /// Those of the array that it is held as.
  virtual IntSpan sizes() const = 0;
  /// Null if one device has it.
  virtual const Sharding* sharding() const = 0;
};

/// The same memory, or else a copy that the device's library can address.
inline Memory readable(Memory memory) {
  const Resident* value = Resident::behind(memory);
  return value == nullptr ? std::move(memory) : value->download();
}

}  // namespace weft
