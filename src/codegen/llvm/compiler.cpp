#include "codegen/llvm/compiler.h"

#include <llvm/IR/Dominators.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

#include <mutex>

#include "codegen/llvm/builder.h"
#include "codegen/llvm/kernel_emitter.h"
#include "codegen/llvm/loader.h"

namespace weft::cpu {
namespace {

constexpr const char* kEntry = "weft_kernel";

void registerTargets() {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
}

std::unique_ptr<llvm::TargetMachine> makeMachine(const Target& target) {
  static std::once_flag registered;
  std::call_once(registered, registerTargets);
  std::string error;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(target.triple, error);
  if (backend == nullptr) throw std::runtime_error("weft cannot generate code: " + error);
  return std::unique_ptr<llvm::TargetMachine>(backend->createTargetMachine(
      target.triple, target.processor, target.features, {}, llvm::Reloc::PIC_,
      llvm::CodeModel::Small, llvm::CodeGenOptLevel::Less));
}

unsigned lanesFor(const Kernel& kernel, const Target& target) {
  constexpr unsigned kFloatsInCacheLine = 16;
  const unsigned native = target.vector_bytes / sizeof(float);
  const int lane_loop = (kernel.lanes_are_outer ? kernel.outer_rank : kernel.rank()) - 1;
  const auto is_strided = [&](const Access& access) { return access.strides[lane_loop] >= 0; };
  if (std::ranges::any_of(kernel.accesses, is_strided)) return native;
  // A loop down the columns should use all of each cache line that it touches.
  const bool walks_columns = kernel.lanes_are_outer && kernel.inner_rank > 0;
  // A polynomial is one long chain of latencies, which a second vector fills.
  const bool has_polynomial = std::ranges::any_of(kernel.code, [](const Instruction& code) {
    return code.op >= Op::Exp && code.op <= Op::Erf && code.type == DType::F32;
  });
  return walks_columns || has_polynomial ? std::min(2 * native, kFloatsInCacheLine) : native;
}

void promoteVariables(llvm::Function& function) {
  std::vector<llvm::AllocaInst*> variables;
  for (llvm::Instruction& instruction : function.getEntryBlock()) {
    auto* variable = llvm::dyn_cast<llvm::AllocaInst>(&instruction);
    if (variable != nullptr && llvm::isAllocaPromotable(variable)) variables.push_back(variable);
  }
  llvm::DominatorTree dominators(function);
  llvm::PromoteMemToReg(variables, dominators);
}

llvm::SmallVector<char, 0> generate(const Kernel& kernel, const Target& target,
                                    llvm::TargetMachine& machine, llvm::CodeGenFileType form) {
  llvm::LLVMContext context;
  llvm::Module module("weft", context);
  module.setTargetTriple(target.triple);
  module.setDataLayout(machine.createDataLayout());

  Type* pointer = llvm::PointerType::getUnqual(context);
  llvm::Function* function = llvm::Function::Create(
      llvm::FunctionType::get(Type::getVoidTy(context), {pointer, pointer}, false),
      llvm::Function::ExternalLinkage, kEntry, module);
  function->setDoesNotThrow();
  const std::string bits = std::to_string(8 * target.vector_bytes);
  function->addFnAttr("prefer-vector-width", bits);
  function->addFnAttr("min-legal-vector-width", bits);
  // With these, LLVM may load an argument again instead of spilling it.
  function->addDereferenceableParamAttr(0, sizeof(int64_t) * kernel.argument_count);
  function->addDereferenceableParamAttr(1, sizeof(Slice));
  for (llvm::Argument& argument : function->args()) {
    argument.addAttr(llvm::Attribute::getWithAlignment(context, llvm::Align(alignof(int64_t))));
  }
  emitKernel(kernel, lanesFor(kernel, target), *function);
  promoteVariables(*function);

  std::string problems;
  llvm::raw_string_ostream report(problems);
  if (llvm::verifyFunction(*function, &report)) throw InternalError(problems + toString(kernel));

  llvm::SmallVector<char, 0> output;
  llvm::raw_svector_ostream stream(output);
  llvm::legacy::PassManager passes;
  ensure(!machine.addPassesToEmitFile(passes, stream, nullptr, form),
         "the target cannot emit code");
  passes.run(module);
  return output;
}

}  // namespace

const Target& Target::host() {
  static const Target host = [] {
    Target target{llvm::sys::getProcessTriple(), llvm::sys::getHostCPUName().str(), "", 16};
    const llvm::StringMap<bool> features = llvm::sys::getHostCPUFeatures();
    for (const auto& feature : features) {
      if (!target.features.empty()) target.features += ',';
      target.features += (feature.second ? "+" : "-") + feature.first().str();
    }
    if (features.lookup("avx")) target.vector_bytes = 32;
    if (features.lookup("avx512f")) target.vector_bytes = 64;
    return target;
  }();
  return host;
}

CompiledKernel::CompiledKernel(const Kernel& kernel) : lanes_(lanesFor(kernel, Target::host())) {
  thread_local const std::unique_ptr<llvm::TargetMachine> machine = makeMachine(Target::host());
  const auto object = generate(kernel, Target::host(), *machine, llvm::CodeGenFileType::ObjectFile);
  code_ = loadFunction({object.data(), object.size()}, kEntry);
}

std::string assemblyOf(const Kernel& kernel, const Target& target) {
  const auto text =
      generate(kernel, target, *makeMachine(target), llvm::CodeGenFileType::AssemblyFile);
  return {text.begin(), text.end()};
}

}  // namespace weft::cpu
