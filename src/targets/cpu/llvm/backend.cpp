#include "targets/cpu/llvm/backend.h"

#include <llvm/IR/Dominators.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

#include <mutex>

#include "support/error.h"

namespace weft::cpu {
namespace {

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

std::unique_ptr<llvm::TargetMachine> makeMachine(const Processor& target) {
  static std::once_flag registered;
  std::call_once(registered, registerTargets);
  std::string error;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(target.triple, error);
  if (backend == nullptr) throw std::runtime_error("weft cannot generate code: " + error);
  return std::unique_ptr<llvm::TargetMachine>(backend->createTargetMachine(
      target.triple, target.name, target.features, {}, llvm::Reloc::PIC_, llvm::CodeModel::Small,
      llvm::CodeGenOptLevel::Less));
}

/// A machine is costly to make and cannot be shared, so each thread keeps its last one.
llvm::TargetMachine& machineFor(const Processor& target) {
  thread_local Processor last;
  thread_local std::unique_ptr<llvm::TargetMachine> machine;
  if (!machine || target != last) {
    machine = makeMachine(target);
    last = target;
  }
  return *machine;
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

}  // namespace

std::unique_ptr<llvm::Module> makeModule(llvm::LLVMContext& context, const Processor& target) {
  auto module = std::make_unique<llvm::Module>("weft", context);
  module->setTargetTriple(target.triple);
  module->setDataLayout(machineFor(target).createDataLayout());
  return module;
}

llvm::Function& addFunction(llvm::Module& module, const Processor& target, const char* name,
                            llvm::ArrayRef<llvm::Type*> parameters) {
  llvm::Function* function = llvm::Function::Create(
      llvm::FunctionType::get(llvm::Type::getVoidTy(module.getContext()), parameters, false),
      llvm::Function::ExternalLinkage, name, module);
  function->setDoesNotThrow();
  const std::string bits = std::to_string(8 * target.vector_bytes);
  function->addFnAttr("prefer-vector-width", bits);
  function->addFnAttr("min-legal-vector-width", bits);
  return *function;
}

std::string translate(llvm::Module& module, const Processor& target, llvm::CodeGenFileType form) {
  for (llvm::Function& function : module) {
    if (!function.isDeclaration()) promoteVariables(function);
  }
  std::string problems;
  llvm::raw_string_ostream report(problems);
  if (llvm::verifyModule(module, &report)) throw InternalError(problems);

  llvm::SmallVector<char, 0> output;
  llvm::raw_svector_ostream stream(output);
  llvm::legacy::PassManager passes;
  ensure(!machineFor(target).addPassesToEmitFile(passes, stream, nullptr, form),
         "the target cannot emit code");
  passes.run(module);
  return {output.begin(), output.end()};
}

}  // namespace weft::cpu
