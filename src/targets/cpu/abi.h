#pragma once

#include <cstddef>
#include <cstdint>

namespace weft::cpu {

/// What a failed Check leaves behind.
struct Fault {
  int64_t failed = 0;
  int64_t culprit = 0;
};

/// How a call takes part in a row that is split among threads.
enum class RowPart : int64_t {
  Whole,    ///< The row is not split.
  Partial,  ///< Loop over a part of the row, and leave the running reductions in `partials`.
  Further,  ///< The same for more of that part, adding to what is there.
  Combine,  ///< Combine the parts' reductions in order, and do what follows the loop.
};

/// The share of a kernel's work that one call does. Generated code reads it by field offset.
struct Slice {
  /// An item is one position of the outer loops, or one vector of them if the lanes are outer.
  int64_t first_item = 0;
  int64_t end_item = 0;
  /// The range of the first inner loop.
  int64_t row_begin = 0;
  int64_t row_end = 0;
  RowPart row_part = RowPart::Whole;
  int64_t part = 0;
  int64_t part_count = 1;
  /// Indexed by item, part and reduction, in slots.
  std::byte* partials = nullptr;
  /// This thread's rows of spilled values, `row_bytes` apart.
  std::byte* rows = nullptr;
  int64_t row_bytes = 0;
  Fault* faults = nullptr;
  /// For a kernel with a row index: if not null, the inner loop goes through this list of its
  /// steps. The list goes on for `kStepsAhead` more.
  const int32_t* order = nullptr;
};

/// How far a kernel looks ahead for rows that indices pick.
inline constexpr int64_t kStepsAhead = 12;

/// Room for one lane of any type, in `partials` and `rows`.
inline constexpr int64_t kLaneBytes = 8;

using KernelFunction = void (*)(const int64_t* arguments, const Slice* slice);

}  // namespace weft::cpu
