#pragma once

#include "targets/cuda/queue.h"
#include "targets/cuda/source/geometry.h"

namespace weft::cuda {

/// A compiled kernel, bound to sizes and laid over a GPU's threads. It may do the work of several
/// loop nests at once, if they have the same kernel and do not depend on each other.
class Launch {
 public:
  /// `program` is that of each nest. Only a single nest may have checks.
  Launch(KernelCache& store, Program program, std::vector<Arguments> nests);

  /// `addresses` is indexed by node.
  void enqueue(Queue& queue, std::span<std::byte* const> addresses, IntSpan scalars) const;

 private:
  struct Member {
    Arguments arguments;
    std::vector<Divisor> loops;
    /// The usual one, and the deterministic one.
    std::array<Geometry, 2> geometries;
  };
  /// A member in one run, with its addresses.
  struct Work {
    const Member* member;
    Geometry geometry;
    Ints arguments;
  };

  Command commandOf(std::span<const Work> works) const;

  Program program_;
  KernelCache::Code code_;
  std::vector<Member> members_;
};

}  // namespace weft::cuda
