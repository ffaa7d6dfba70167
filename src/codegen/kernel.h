#pragma once

#include <string>

#include "passes/stage.h"

namespace weft {

/// An address whose numbers have been replaced by their classes, or by arguments.
struct Access {
  static constexpr int32_t kZero = -1;
  static constexpr int32_t kUnit = -2;

  /// The argument that holds the first element's address, or an Index's first value.
  int32_t base = 0;
  /// For each loop: kZero, kUnit or the argument that holds the stride.
  std::vector<int32_t> strides;
};

/// A loop nest with no sizes, strides, addresses or scalars in it: they are 64-bit arguments, of
/// which the first are the loops' extents. It names no target.
///
/// `Instruction::address` indexes `accesses`. The immediate of a Scalar is its argument, and that
/// of a Check is its fault record.
struct Kernel {
  /// The outer loops, of which there is at least one, come before the inner ones.
  int32_t outer_rank = 1;
  int32_t inner_rank = 0;
  /// Vector lanes run along the last outer loop; otherwise along the last inner loop, if any.
  bool lanes_are_outer = false;
  int32_t argument_count = 0;
  std::vector<Instruction> code;
  std::vector<Access> accesses;

  int32_t rank() const { return outer_rank + inner_rank; }
  int count(Op op) const;
  int passCount() const;
  /// Whether threads may share one row, by each taking a part of the first inner loop.
  bool canSplitRows() const;

  /// Equal for two kernels only if the same machine code serves both.
  std::string key() const;
};

/// A kernel's arguments, as far as sizes determine them.
struct Arguments {
  /// Adds a buffer's address to an argument, which holds a byte offset.
  struct Buffer {
    int32_t argument;
    NodeId node;
  };
  struct Scalar {
    int32_t argument;
    uint32_t slot;
  };

  Ints values;
  std::vector<Buffer> buffers;
  std::vector<Scalar> scalars;
  /// The Check node of each fault record.
  std::vector<NodeId> checks;
};

std::string toString(const Kernel& kernel);

}  // namespace weft
