#pragma once

#include <memory>
#include <string>

#include "codegen/cpu_abi.h"
#include "codegen/kernel.h"

// This header is the only way into the LLVM code, and exposes none of LLVM.

namespace weft::cpu {

struct Target {
  std::string triple;
  std::string processor;
  /// As LLVM spells them: "+avx2,-avx512f".
  std::string features;
  int vector_bytes = 16;

  static const Target& host();
};

/// Machine code for one kernel. It is freed with this object.
class CompiledKernel {
 public:
  /// Compiles for the host. Any number of threads may do so at once.
  explicit CompiledKernel(const Kernel& kernel);

  void operator()(const int64_t* arguments, const Slice& slice) const {
    reinterpret_cast<KernelFunction>(code_.get())(arguments, &slice);
  }
  int64_t lanes() const { return lanes_; }

 private:
  std::shared_ptr<void> code_;
  int64_t lanes_;
};

/// The assembly for a kernel, on any x86-64 or AArch64 target.
std::string assemblyOf(const Kernel& kernel, const Target& target);

}  // namespace weft::cpu
