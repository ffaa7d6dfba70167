#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace weft {

/// Element types. F16 and BF16 are only stored, moved and cast: arithmetic on them is spelled out
/// in F32 between casts, which is how eager rounds. The two 8-bit floats are only read and widened,
/// and count as neither floats nor integers.
// clang-format off
enum class DType : uint8_t {
  Bool, U8, U16, U32, U64, I8, I16, I32, I64, F8E4M3, F8E5M2, F16, BF16, F32, F64
};
// clang-format on
inline constexpr size_t kDTypeCount = 15;

constexpr bool isFloat(DType type) { return type >= DType::F16; }
constexpr bool isNarrowFloat(DType type) { return type == DType::F16 || type == DType::BF16; }
constexpr bool isFloat8(DType type) { return type == DType::F8E4M3 || type == DType::F8E5M2; }
constexpr bool isSignedInteger(DType type) { return type >= DType::I8 && type <= DType::I64; }

/// The type in which arithmetic on `type` is done.
constexpr DType mathType(DType type) { return isNarrowFloat(type) ? DType::F32 : type; }

constexpr int64_t byteSize(DType type) {
  constexpr std::array<int64_t, kDTypeCount> kSizes{1, 1, 2, 4, 8, 1, 2, 4, 8, 1, 1, 2, 2, 4, 8};
  return kSizes[static_cast<size_t>(type)];
}

/// Whether every value of `narrow` is one of `wide`.
constexpr bool holds(DType wide, DType narrow) {
  if (wide == narrow) return true;
  if (byteSize(wide) <= byteSize(narrow)) return false;
  return isFloat(wide) || (!isFloat(narrow) && !isFloat8(narrow) &&
                           (isSignedInteger(wide) || !isSignedInteger(narrow)));
}

/// For a float type.
constexpr double largestFinite(DType type) {
  constexpr std::array kLargest{0x1.FFCp15, 0x1.FEp127, 0x1.FFFFFEp127, 0x1.FFFFFFFFFFFFFp1023};
  return kLargest[static_cast<size_t>(type) - static_cast<size_t>(DType::F16)];
}

constexpr std::string_view nameOf(DType type) {
  constexpr std::array<std::string_view, kDTypeCount> kNames{
      "bool", "u8",     "u16",    "u32", "u64",  "i8",  "i16", "i32",
      "i64",  "f8e4m3", "f8e5m2", "f16", "bf16", "f32", "f64"};
  return kNames[static_cast<size_t>(type)];
}

}  // namespace weft
