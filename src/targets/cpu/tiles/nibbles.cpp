#include "targets/cpu/tiles/nibbles.h"

#include <algorithm>

namespace weft::cpu {

std::optional<int64_t> leastOfNibbles(std::span<const std::byte> codes, DType type) {
  // Of a fixed length, so that the compiler uses vectors. Wider codes show in the first.
  constexpr size_t kChunk = 1024;
  if (isFloat8(type)) return std::nullopt;
  const uint8_t bias = type == DType::I8 ? 128 : 0;
  uint8_t least = 255;
  uint8_t most = 0;
  const auto scan = [&](auto chunk) {
    for (const std::byte code : chunk) {
      const uint8_t biased = std::to_integer<uint8_t>(code) ^ bias;
      least = least < biased ? least : biased;
      most = most > biased ? most : biased;
    }
    return most - least <= 15;
  };
  for (; codes.size() >= kChunk; codes = codes.subspan(kChunk)) {
    if (!scan(codes.first<kChunk>())) return std::nullopt;
  }
  return scan(codes) ? std::optional<int64_t>(least - bias) : std::nullopt;
}

void NibbleFormat::squeeze(std::span<const std::byte> codes, std::byte* nibbles) const {
  const auto nibble = [base = least](std::byte code) {
    return (std::to_integer<int>(code) - base) & 15;
  };
  const int64_t width = lanes;
  const int64_t step = lanes * vectors;
  for (const std::byte* from = codes.data(); from < codes.data() + codes.size(); from += step) {
    for (int64_t lane = 0; lane < width; ++lane) {
      for (int64_t at = lane; at < step; at += 2 * width)
        *nibbles++ = static_cast<std::byte>(nibble(from[at]) | (nibble(from[at + width]) << 4));
    }
  }
}

void NibbleFormat::expand(const std::byte* nibbles, std::span<std::byte> codes) const {
  const int64_t step = lanes * vectors;
  for (std::byte* to = codes.data(); to < codes.data() + codes.size(); to += step) {
    for (int64_t lane = 0; lane < lanes; ++lane) {
      for (int64_t at = lane; at < step; at += 2 * lanes) {
        const int pair = std::to_integer<int>(*nibbles++);
        to[at] = static_cast<std::byte>(least + (pair & 15));
        to[at + lanes] = static_cast<std::byte>(least + (pair >> 4));
      }
    }
  }
}

}  // namespace weft::cpu
