#pragma once

#include "ir/dtype.h"
#include "ir/layout.h"
#include "runtime/memory/pool.h"

namespace weft {

/// Host memory for a value that grows along one dimension. All the lengths that it has had share
/// it. A row is written once, before any value has it, and so none of them ever changes.
struct Room {
  Memory memory;
  DType type;
  /// It is row-major over these.
  Ints sizes;
  size_t dim;
  /// How many rows have been given out. Only the executor uses it.
  int64_t taken = 0;

  int64_t capacity() const { return sizes[dim]; }
};

/// A value that is the first rows of a room.
struct Prefix {
  std::shared_ptr<Room> room;
  Ints sizes;

  Layout layout() const { return {sizes, rowMajorStrides(room->sizes)}; }
  /// A row-major copy.
  Memory unpack() const;
};

/// Between two layouts of the same sizes, on the host.
void copyElements(std::byte* to, const Layout& target, const std::byte* from, const Layout& source,
                  int64_t element_bytes);

}  // namespace weft
