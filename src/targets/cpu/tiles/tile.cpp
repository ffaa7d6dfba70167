#include "targets/cpu/tiles/tile.h"

#include <sstream>

namespace weft::cpu {

std::string toString(const Tile& tile) {
  std::ostringstream out;
  out << nameOf(tile.left_type) << " times " << nameOf(tile.right_type) << ", " << tile.vectors
      << " vectors wide";
  if (tile.spread) {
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
