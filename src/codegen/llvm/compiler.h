#pragma once

#include <memory>
#include <string>

#include "codegen/cpu_abi.h"
#include "codegen/kernel.h"

// This header and fingerprint.h are the ways into the LLVM code, and expose none of LLVM.

namespace weft::cpu {

struct Target {
  std::string triple;
  std::string processor;
  /// As LLVM spells them: "+avx2,-avx512f".
  std::string features;
  int vector_bytes = 16;

  static const Target& host();
  bool operator==(const Target&) const = default;
};

/// Compiles a kernel to an object file for the host. Any number of threads may do so at once.
std::string objectOf(const Kernel& kernel);

/// Machine code for one kernel. It is freed with this object.
class CompiledKernel {
 public:
  /// `object` is what `objectOf` gave for the kernel, in this process or another.
  CompiledKernel(const Kernel& kernel, std::string_view object);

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
