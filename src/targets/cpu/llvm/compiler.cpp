#include "targets/cpu/llvm/compiler.h"

#include <llvm/TargetParser/Host.h>

#include "targets/cpu/llvm/backend.h"
#include "targets/cpu/llvm/builder.h"
#include "targets/cpu/llvm/kernel_emitter.h"
#include "targets/cpu/llvm/loader.h"
#include "targets/cpu/llvm/tile_emitter.h"

namespace weft::cpu {
namespace {

constexpr const char* kEntry = "weft_kernel";

unsigned lanesFor(const Kernel& kernel, const Processor& target) {
  constexpr unsigned kFloatsInCacheLine = 16;
  const unsigned native = target.vector_bytes / sizeof(float);
  const int lane_loop = std::max(kernel.laneLoop(), 0);
  const auto is_strided = [&](const Access& access) {
    return access.strides[lane_loop] >= 0 || access.strides[lane_loop] == Access::kTwo;
  };
  if (std::ranges::any_of(kernel.accesses, is_strided)) return native;
  // A loop down the columns should use all of each cache line that it touches.
  const bool walks_columns = kernel.lanes_are_outer && kernel.inner_rank > 0;
  // A polynomial is one long chain of latencies, which a second vector fills.
  const bool has_polynomial = std::ranges::any_of(kernel.code, [](const Instruction& code) {
    return has(code.op, trait::kTranscendental) && code.type == DType::F32;
  });
  // Along short rows, most of a wider pair would be idle.
  if (has_polynomial && kernel.rank() == 1 && kernel.lanes_are_outer) return 2 * native;
  return walks_columns || has_polynomial ? std::min(2 * native, kFloatsInCacheLine) : native;
}

std::string generate(const Kernel& kernel, const Processor& target, llvm::CodeGenFileType form) {
  llvm::LLVMContext context;
  const std::unique_ptr<llvm::Module> module = makeModule(context, target);
  Type* pointer = llvm::PointerType::getUnqual(context);
  llvm::Function& function = addFunction(*module, target, kEntry, {pointer, pointer});
  // With these, LLVM may load an argument again instead of spilling it.
  function.addDereferenceableParamAttr(0, sizeof(int64_t) * kernel.argument_count);
  function.addDereferenceableParamAttr(1, sizeof(Slice));
  for (llvm::Argument& argument : function.args()) {
    argument.addAttr(llvm::Attribute::getWithAlignment(context, llvm::Align(alignof(int64_t))));
  }
  emitKernel(kernel, lanesFor(kernel, target), function);
  return translate(*module, target, form);
}

std::string generate(const Tile& tile, const Processor& target, llvm::CodeGenFileType form) {
  llvm::LLVMContext context;
  const std::unique_ptr<llvm::Module> module = makeModule(context, target);
  emitTile(tile, target.vector_bytes / byteSize(tile.type),
           addFunction(*module, target, kEntry, {llvm::PointerType::getUnqual(context)}));
  return translate(*module, target, form);
}

}  // namespace

const Processor& Processor::host() {
  static const Processor host = [] {
    Processor target{llvm::sys::getProcessTriple(), llvm::sys::getHostCPUName().str(), "", 16};
    const llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
    for (const auto& feature : features) {
      if (!target.features.empty()) target.features += ',';
      target.features += (feature.second ? "+" : "-") + feature.first().str();
    }
    if (features.lookup("avx")) target.vector_bytes = 32;
    if (features.lookup("avx512f")) target.vector_bytes = 64;
    if (features.lookup("avx512f") || target.triple.starts_with("aarch64"))
      target.vector_registers = 32;
    return target;
  }();
  return host;
}

std::string objectOf(const Kernel& kernel) {
  return generate(kernel, Processor::host(), llvm::CodeGenFileType::ObjectFile);
}

std::string objectOf(const Tile& tile) {
  return generate(tile, Processor::host(), llvm::CodeGenFileType::ObjectFile);
}

int64_t lanesOf(const Kernel& kernel) { return lanesFor(kernel, Processor::host()); }

MachineCode load(std::string_view object) { return {loadFunction(object, kEntry)}; }

std::string assemblyOf(const Tile& tile, const Processor& target) {
  return generate(tile, target, llvm::CodeGenFileType::AssemblyFile);
}

std::string assemblyOf(const Kernel& kernel, const Processor& target) {
  return generate(kernel, target, llvm::CodeGenFileType::AssemblyFile);
}

}  // namespace weft::cpu
