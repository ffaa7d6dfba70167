#include "runtime/memory/room.h"

#include <cstring>

#include "runtime/memory/host_pool.h"

namespace weft {

Memory Prefix::unpack() const {
  Memory plain = HostPool::instance().allocate(product(sizes) * byteSize(room->type));
  copyElements(plain.get(), Layout::rowMajor(sizes), room->memory.get(), layout(),
               byteSize(room->type));
  return plain;
}

void copyElements(std::byte* to, const Layout& target, const std::byte* from, const Layout& source,
                  int64_t element_bytes) {
  // The last dimensions may be one run in both.
  size_t rank = target.rank();
  int64_t run = 1;
  for (; rank > 0; run *= target.sizes[--rank]) {
    const size_t d = rank - 1;
    if (target.sizes[d] > 1 && (target.strides[d] != run || source.strides[d] != run)) break;
  }
  const auto copyFrom = [&](const auto& self, size_t dim, int64_t there, int64_t here) -> void {
    if (dim == rank) {
      std::memcpy(to + (there * element_bytes), from + (here * element_bytes), run * element_bytes);
      return;
    }
    for (int64_t i = 0; i < target.sizes[dim]; ++i)
      self(self, dim + 1, there + (i * target.strides[dim]), here + (i * source.strides[dim]));
  };
  copyFrom(copyFrom, 0, target.offset, source.offset);
}

}  // namespace weft
