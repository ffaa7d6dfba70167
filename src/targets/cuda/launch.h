#pragma once

#include "targets/cuda/queue.h"
#include "targets/cuda/source/geometry.h"

namespace weft::cuda {

/// A compiled kernel, bound to sizes and laid over a GPU's threads. It may do the work of several
/// loop nests at once, if they have the same kernel and do not depend on each other.
class Launch final : public Plan::Step {
 public:
  /// `program` is that of each nest. Only a single nest may have checks.
  Launch(KernelCache& cache, const Gpu& gpu, Program program, std::vector<Arguments> nests);

  void run(Run& run) const override;
  size_t footprint() const override { return 2048; }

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
