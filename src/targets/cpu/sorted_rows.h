#pragma once

#include "runtime/memory/pool.h"
#include "runtime/team.h"
#include "support/interval.h"

namespace weft::cpu {

/// The rows of a scatter, in buckets by where they go. Those that collide are in one bucket, in
/// their own order, so threads that take a bucket each add them up just as one thread would.
class SortedRows {
 public:
  struct Indices {
    const int64_t* first;
    int64_t stride;
    int64_t count;
    /// They are clamped to this.
    int64_t last;
  };

  SortedRows(Team& team, const Indices& indices, int64_t buckets);

  /// As a Slice takes it.
  const int32_t* order() const { return reinterpret_cast<const int32_t*>(order_.get()); }
  Interval bucket(int64_t number) const {
    return {starts_[number], starts_[number + 1] - starts_[number]};
  }

 private:
  Memory order_;
  Ints starts_;
};

}  // namespace weft::cpu
