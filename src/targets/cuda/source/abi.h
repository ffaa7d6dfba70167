#pragma once

#include <cstdint>

// A kernel's one parameter is a `Work`: a Share, a Divisor for each loop, and the kernel's own
// arguments. prelude.cpp declares the same structures for the other side.

namespace weft::cuda {

inline constexpr const char* kEntryName = "weft_kernel";
inline constexpr int64_t kMaxThreads = 512;
/// Since CUDA 12.1.
inline constexpr int64_t kMaxParameterWords = 4095;
/// Each thread has this much shared memory, through which it gives the others one value.
inline constexpr int64_t kExchangeBytes = 8;
/// Room for one lane of any type, in `partials`.
inline constexpr int64_t kPartialBytes = 8;

/// How threads share a kernel's work. An *item* is one position of the outer loops, and a *step*
/// one position of all the inner ones; whichever has the lanes is counted in vectors.
struct Share {
  int64_t items = 1;
  int64_t row_steps = 1;
  /// A row is split into `parts` of `part_steps`, each for another block.
  int64_t parts = 1;
  int64_t part_steps = 1;
  /// In the launch that follows a split one, which has no steps: how many parts to combine.
  int64_t finished_parts = 0;
  /// A block has 2^slot_bits items, with 2^row_bits threads for each.
  int64_t slot_bits = 0;
  int64_t row_bits = 0;
  /// The most steps that one thread takes in a pass.
  int64_t turns = 1;
  // Addresses. Without `rows`, values are spilled to shared memory.
  int64_t partials = 0;
  int64_t rows = 0;
  int64_t faults = 0;
};

/// Divides a 31-bit `n` by `count` as `(high half of n * magic + n) >> shift` (Granlund and
/// Montgomery, "Division by invariant integers using multiplication").
struct Divisor {
  int64_t count;
  uint32_t magic;
  uint32_t shift;
};

/// What a failed Check leaves behind. It starts as zeros.
struct Flag {
  uint64_t failed;
  /// The largest, with its sign bit flipped so that it orders as an unsigned number.
  uint64_t culprit;
};

}  // namespace weft::cuda
