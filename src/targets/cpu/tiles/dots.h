#pragma once

#include <algorithm>

#include "ir/contraction.h"
#include "targets/cpu/processor.h"

namespace weft::cpu {

/// An instruction that adds products to each lane of a vector. It is all that a tile knows of an
/// element type or an instruction set.
struct Dot {
  /// What it multiplies. A factor that is narrower is widened.
  DType left;
  DType right;
  /// How many products each lane takes: neighbours along the depth.
  int64_t group = 1;

  /// What it needs of the processor. Without an intrinsic, it is a plain multiply-add.
  std::string_view feature;
  int vector_bytes = 0;
  std::string_view intrinsic;
  /// The intrinsic has its factors as vectors of this.
  DType operand = right;
  /// If not, it takes no sums, and they are added afterwards.
  bool accumulates = true;
  /// It takes an unsigned factor and then a signed one. So a signed right factor goes first, packed
  /// with 128 added, and each row's sums start from what takes that away again.
  bool biases_right = false;
  /// Rounds two vectors of floats to one of `right`, the second going first.
  std::string_view narrowing;
  /// With this, a matrix unit takes the same panels.
  std::string_view unit_feature;

  DType sum() const { return sumTypeOf(left); }
};

/// Every Dot with groups sums in words of this size.
inline constexpr int64_t kWordBytes = 4;

/// The best come first.
inline constexpr std::array kDots = [] {
  using enum DType;
  // clang-format off
  return std::array{
      Dot{BF16, BF16, 2, "avx512bf16", 64, "x86.avx512bf16.dpbf16ps.512", BF16, true, false,
          "x86.avx512bf16.cvtne2ps2bf16.512", "amx-bf16"},
      Dot{BF16, BF16, 2, "bf16",       16, "aarch64.neon.bfdot.v4f32.v8bf16"},
      Dot{F32,  F32},
      Dot{F64,  F64},
      Dot{U8,   I8,   4, "avx512vnni", 64, "x86.avx512.vpdpbusd.512", I32, true, false, "", "amx-int8"},
      Dot{I8,   I8,   4, "avx512vnni", 64, "x86.avx512.vpdpbusd.512", I32, true, true, "", "amx-int8"},
      Dot{U8,   I8,   4, "avxvnni",    32, "x86.avx512.vpdpbusd.256", I32},
      Dot{I8,   I8,   4, "avxvnni",    32, "x86.avx512.vpdpbusd.256", I32, true, true},
      Dot{I8,   I8,   4, "dotprod",    16, "aarch64.neon.sdot.v4i32.v16i8"},
      Dot{U8,   I8,   4, "i8mm",       16, "aarch64.neon.usdot.v4i32.v16i8"},
      Dot{I16,  I16,  2, "avx512bw",   64, "x86.avx512.pmaddw.d.512", I16, false},
      Dot{I16,  I16,  2, "avx2",       32, "x86.avx2.pmadd.wd", I16, false},
      Dot{I32,  I32}};
  // clang-format on
}();

inline const Dot& dotFor(DType left, DType right, const Processor& processor = Processor::host()) {
  const auto* found = std::ranges::find_if(kDots, [&](const Dot& dot) {
    return dot.sum() == sumTypeOf(left) && holds(dot.left, left) && holds(dot.right, right) &&
           (dot.feature.empty() ||
            (processor.has(dot.feature) && dot.vector_bytes == processor.vectorBytes()));
  });
  ensure(found != kDots.end(), "no instruction multiplies these types");
  return *found;
}

}  // namespace weft::cpu
