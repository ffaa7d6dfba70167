#pragma once

#include <string>

#include "codegen/kernel.h"
#include "runtime/cache/machine_code.h"
#include "targets/cpu/abi.h"
#include "targets/cpu/processor.h"
#include "targets/cpu/tiles/thin_tile.h"
#include "targets/cpu/tiles/tile.h"

// This header is the way into the LLVM code, and exposes none of LLVM.

namespace weft::cpu {

/// The one function of an object file.
inline constexpr const char* kEntry = "weft_kernel";

/// Compiles a kernel to an object file. Any number of threads may do so at once.
std::string objectOf(const Kernel& kernel, const Processor& target = Processor::host());
std::string objectOf(const Tile& tile, const Processor& target = Processor::host());
std::string objectOf(const ThinTile& tile, const Processor& target = Processor::host());

/// How many elements the code for a kernel does at a time.
int64_t lanesOf(const Kernel& kernel, const Processor& target = Processor::host());

/// Links what `objectOf` gave, in this process or another, into executable memory.
MachineCode load(std::string_view object);

/// The assembly for a kernel, on any x86-64 or AArch64 target.
std::string assemblyOf(const Kernel& kernel, const Processor& target);
std::string assemblyOf(const Tile& tile, const Processor& target);

}  // namespace weft::cpu
