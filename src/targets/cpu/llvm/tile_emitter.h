#pragma once

#include <llvm/IR/Function.h>

#include "targets/cpu/tiles/tile.h"

namespace weft::cpu {

/// Fills `function`, a TileFunction. It holds one loop for each height that a last tile may have,
/// so that no number of rows needs another compile.
void emitTile(const Tile& tile, unsigned lanes, llvm::Function& function);

}  // namespace weft::cpu
