#pragma once

#include <llvm/IR/Function.h>

#include <llvm/Target/TargetMachine.h>

#include "codegen/kernel.h"
#include "targets/cpu/tiles/thin_tile.h"
#include "targets/cpu/tiles/tile.h"

namespace weft::cpu {

/// Fills `function`, a KernelFunction, with vector IR that needs no optimisation pass: invariant
/// work is placed outside its loops as it is emitted.
///
/// There is no separate loop for tails. Each loop body branches around its loads and around its
/// stores on whether the vector is full, so the arithmetic is compiled once.
void emitKernel(const Kernel& kernel, unsigned lanes, const Processor& target,
                llvm::Function& function);

/// Fills `function`, a TileFunction. It holds one loop for each height that a last tile may have,
/// so that no number of rows needs another compile. With an epilogue, a last tile repeats a row.
void emitTile(const Tile& tile, const Processor& target, llvm::Function& function);
/// Fills `function`, a SlidingFunction.
void emitSlidingTile(const Tile& tile, const Processor& target, llvm::Function& function);
/// Fills `function`, a ThinFunction.
void emitThinTile(const ThinTile& tile, const Processor& target, llvm::Function& function);

llvm::TargetMachine& machineFor(const Processor& target);

}  // namespace weft::cpu
