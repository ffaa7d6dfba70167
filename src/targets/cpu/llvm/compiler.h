#pragma once

#include <string>

#include "codegen/kernel.h"
#include "runtime/cache/machine_code.h"
#include "targets/cpu/abi.h"
#include "targets/cpu/tiles/tile.h"

// This header is the way into the LLVM code, and exposes none of LLVM.

namespace weft::cpu {

struct Processor {
  std::string triple;
  std::string name;
  /// As LLVM spells them: "+avx2,-avx512f".
  std::string features;
  int vector_bytes = 16;
  int vector_registers = 16;

  static const Processor& host();
  bool operator==(const Processor&) const = default;
};

/// Compiles a kernel to an object file for the host. Any number of threads may do so at once.
std::string objectOf(const Kernel& kernel);
std::string objectOf(const Tile& tile);

/// How many elements the host's code for a kernel does at a time.
int64_t lanesOf(const Kernel& kernel);

/// `object` is what `objectOf` gave, in this process or another.
MachineCode load(std::string_view object);

/// The assembly for a kernel, on any x86-64 or AArch64 target.
std::string assemblyOf(const Kernel& kernel, const Processor& target);
std::string assemblyOf(const Tile& tile, const Processor& target);

}  // namespace weft::cpu
