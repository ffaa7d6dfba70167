#pragma once

#include <memory>

#include "codegen/loop_nest.h"

namespace weft::cpu {

/// An epilogue that is compiled into a microkernel, and takes the sums from its registers.
struct TileEpilogue {
  /// Over the rows and the columns of the whole result.
  Kernel kernel;
  /// The load that stands for the sums.
  ValueId sums = kNoValue;

  /// Null unless the nest is plain arithmetic along the columns, and short enough to be compiled
  /// `copies` times over.
  static std::shared_ptr<const TileEpilogue> of(const LoopNest& nest, NodeId sums, int64_t copies);
};

}  // namespace weft::cpu
