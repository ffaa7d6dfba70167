#pragma once

#include <limits>

#include "codegen/kernel.h"

namespace weft::cpu {

/// How deep in the nest something is computed. Inner loop k is at `kItem + 1 + k`.
constexpr int kPrologue = 0;
/// A run of items along the last outer loop.
constexpr int kRun = 1;
constexpr int kItem = 2;

/// In place of a loop that a scalar follows.
constexpr int kInvariant = -1;
constexpr int kUnpredictable = std::numeric_limits<int>::max();

/// Where in the nest an instruction is computed, and whether as a vector.
struct Nesting {
  const Instruction* code = nullptr;
  const Access* access = nullptr;
  int level = kPrologue;
  /// Whether its lanes differ.
  bool varies = false;
  /// For a scalar that follows from loads alone: the deepest loop that those move along.
  int follows = kInvariant;
  /// For a displacement of whole vectors: whether it is also computed for a later iteration.
  bool looks_ahead = false;

  bool hasOwnAddress() const { return access != nullptr && access->leader == kNoValue; }
};

int levelOfLoop(const Kernel& kernel, int loop);
/// One for each instruction.
std::vector<Nesting> nestingsOf(const Kernel& kernel);

}  // namespace weft::cpu
