#include "targets/cpu/tiles/tile.h"

#include <sstream>

namespace weft::cpu {

bool Decoding::hasExactZeroPoint() const {
  return !adjustments.empty() && adjustments[0].op == Op::Sub &&
         byteSize(adjustments[0].parameter) == 1 && !isFloat8(adjustments[0].parameter) &&
         adjustments[0].rounding == DType::F32;
}

std::optional<size_t> Decoding::exactScale() const {
  const size_t next = hasExactZeroPoint() ? 1 : 0;
  const bool scales = next < adjustments.size() && adjustments[next].op == Op::Mul &&
                      adjustments[next].parameter == DType::BF16;
  return scales ? std::optional(next) : std::nullopt;
}

std::string toString(const Tile& tile) {
  std::ostringstream out;
  out << nameOf(tile.left_type) << " times " << nameOf(tile.right_type) << ", " << tile.vectors
      << " vectors wide";
  if (tile.skipped_vectors > 0) out << " of " << tile.vectors + tile.skipped_vectors;
  if (tile.pairs_panels) out << ", over two panels";
  if (tile.skips_rows) out << ", skipping the margins";
  if (tile.epilogue) out << ", with this epilogue";
  if (tile.sliding) {
    out << ", sliding " << tile.sliding->taps << " taps by " << tile.sliding->step << " over "
        << tile.sliding->lanes << " channels";
  } else if (tile.spread) {
    out << ", in groups of " << tile.spread->stride << " to " << tile.spread->columns;
  }
  if (!tile.decoding) return out.str();
  out << (tile.decoding->writes_panel ? ", only widening " : ", widening ")
      << (tile.decoding->has_nibbles ? "nibbles of " : "") << nameOf(tile.decoding->codes);
  for (const auto& [op, parameter, rounding] : tile.decoding->adjustments) {
    out << ", " << nameOf(op) << ' ' << nameOf(parameter) << " to " << nameOf(rounding);
  }
  return out.str();
}

}  // namespace weft::cpu
