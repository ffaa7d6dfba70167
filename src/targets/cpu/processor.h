#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace weft::cpu {

/// What code is generated for.
struct Processor {
  std::string triple;
  std::string name;
  /// As LLVM spells them: "+avx2,-avx512f". Instructions are chosen by these, and never by the
  /// name.
  std::string features;

  /// Without the features that WEFT_HIDE_FEATURES lists, and those that need them.
  static const Processor& host();

  bool has(std::string_view feature) const {
    return (features + ',').find('+' + std::string(feature) + ',') != std::string::npos;
  }
  int vectorBytes() const { return has("avx512f") ? 64 : has("avx") ? 32 : 16; }
  int vectorRegisters() const { return has("avx512f") || triple.starts_with("aarch64") ? 32 : 16; }
  /// Elsewhere a masked store is missing, or takes dozens of cycles.
  bool masksCheaply() const { return has("avx512f"); }
  /// Intel's cores keep only so many reads under way in one page, and stream half as fast again
  /// from several. Only AMD's have SSE4a.
  bool fetchesByPage() const { return has("sse2") && !has("sse4a"); }
  /// Up to Zen 3, AMD's cores do so from two streams that they follow by themselves. A prefetch
  /// would only take up one of the reads that they can have under way.
  bool streamsInPairs() const { return has("sse4a") && !has("avx512f"); }

  bool operator==(const Processor&) const = default;
};

inline constexpr int64_t kCacheLine = 64;

/// Where a processor `fetchesByPage`, a cursor is slowed to a quarter within its page, and lines
/// are fetched at four offsets from there. While it crosses a page, that fetches this page's last
/// quarter, the next one's third, and so on: four pages are under way at once, and no line is
/// missed.
inline constexpr int64_t kPageBytes = 4096;
inline constexpr int64_t kFetchedPages = 4;
constexpr int64_t fetchOffset(int64_t page) {
  return (page + 1) * (kPageBytes - (kPageBytes / kFetchedPages));
}

/// The dot products of an AArch64, from the two words of capabilities that Linux reports.
std::string dotFeaturesOfArm(uint64_t hwcap, uint64_t hwcap2);

}  // namespace weft::cpu
