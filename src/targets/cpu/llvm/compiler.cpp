#include "targets/cpu/llvm/compiler.h"

#include <llvm/IR/Dominators.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

#include <mutex>

#include "targets/cpu/llvm/builder.h"
#include "targets/cpu/llvm/emitters.h"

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

void promoteVariables(llvm::Function& function) {
  std::vector<llvm::AllocaInst*> variables;
  for (llvm::Instruction& instruction : function.getEntryBlock()) {
    auto* variable = llvm::dyn_cast<llvm::AllocaInst>(&instruction);
    if (variable != nullptr && llvm::isAllocaPromotable(variable)) variables.push_back(variable);
  }
  llvm::DominatorTree dominators(function);
  llvm::PromoteMemToReg(variables, dominators);
}

/// The object file or the assembly of one function, which takes `parameters` pointers and which
/// `emit` fills. The only IR pass that runs promotes variables to registers.
std::string translate(const Processor& target, llvm::CodeGenFileType form, size_t parameters,
                      llvm::function_ref<void(llvm::Function&)> emit) {
  llvm::TargetMachine& machine = machineFor(target);
  llvm::LLVMContext context;
  llvm::Module module("weft", context);
  module.setTargetTriple(target.triple);
  module.setDataLayout(machine.createDataLayout());

  const llvm::SmallVector<Type*> pointers(parameters, llvm::PointerType::getUnqual(context));
  llvm::Function& function =
      *llvm::Function::Create(llvm::FunctionType::get(Type::getVoidTy(context), pointers, false),
                              llvm::Function::ExternalLinkage, kEntry, module);
  function.setDoesNotThrow();
  const std::string bits = std::to_string(8 * target.vectorBytes());
  function.addFnAttr("prefer-vector-width", bits);
  function.addFnAttr("min-legal-vector-width", bits);
  emit(function);
  promoteVariables(function);
  std::string problems;
  llvm::raw_string_ostream report(problems);
  if (llvm::verifyModule(module, &report)) throw InternalError(problems);

  llvm::SmallVector<char, 0> output;
  llvm::raw_svector_ostream stream(output);
  llvm::legacy::PassManager passes;
  ensure(!machine.addPassesToEmitFile(passes, stream, nullptr, form),
         "the target cannot emit code");
  passes.run(module);
  return {output.begin(), output.end()};
}

unsigned lanesFor(const Kernel& kernel, const Processor& target) {
  constexpr unsigned kFloatsInCacheLine = 16;
  const unsigned native = target.vectorBytes() / sizeof(float);
  const int lane_loop = std::max(kernel.laneLoop(), 0);
  const auto goes_by_lanes = [&](const Instruction& code) {
    if (code.address < 0 || kernel.isTransposed(code)) return false;
    const int32_t stride = kernel.accesses[code.address].strides[lane_loop];
    return stride >= 0 || stride == Access::kTwo;
  };
  if (std::ranges::any_of(kernel.code, goes_by_lanes)) return native;
  // A loop down the columns should use all of each cache line that it touches.
  const bool walks_columns = kernel.lanes_are_outer && kernel.inner_rank > 0;
  // A polynomial is one long chain of latencies, which a second vector fills.
  const bool has_polynomial = kernel.hasPolynomial();
  // Along short rows, most of a wider pair would be idle.
  if (has_polynomial && kernel.rank() == 1 && kernel.lanes_are_outer) return 2 * native;
  // So is a plain total. If it is of a whole value, its one row is long where its time matters.
  constexpr size_t kPlainCode = 8;
  const bool is_plain_total = kernel.rank() == 2 && !kernel.lanes_are_outer &&
                              kernel.count(Op::Reduce) == 1 && kernel.code.size() <= kPlainCode &&
                              kernel.count(Op::Scan) == 0;
  const auto has_rows = [&](const Instruction& code) { return kernel.moves(code, 0); };
  if (is_plain_total && std::ranges::none_of(kernel.code, has_rows)) return 2 * native;
  return walks_columns || has_polynomial || is_plain_total
             ? std::min(2 * native, kFloatsInCacheLine)
             : native;
}

std::string generate(const Kernel& kernel, const Processor& target, llvm::CodeGenFileType form) {
  return translate(target, form, 2, [&](llvm::Function& function) {
    // With these, LLVM may load an argument again instead of spilling it.
    function.addDereferenceableParamAttr(0, sizeof(int64_t) * kernel.argument_count);
    function.addDereferenceableParamAttr(1, sizeof(Slice));
    for (llvm::Argument& argument : function.args()) {
      argument.addAttr(
          llvm::Attribute::getWithAlignment(function.getContext(), llvm::Align::Of<int64_t>()));
    }
    emitKernel(kernel, lanesFor(kernel, target), target, function);
  });
}

std::string generate(const Tile& tile, const Processor& target, llvm::CodeGenFileType form) {
  return translate(target, form, 1, [&](llvm::Function& function) {
    (tile.sliding ? emitSlidingTile : emitTile)(tile, target, function);
  });
}

}  // namespace

/// A machine is costly to make and cannot be shared, so each thread keeps its last one.
llvm::TargetMachine& machineFor(const Processor& target) {
  thread_local Processor last;
  thread_local std::unique_ptr<llvm::TargetMachine> machine;
  if (machine && target == last) return *machine;
  static std::once_flag registered;
  std::call_once(registered, registerTargets);
  std::string error;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(target.triple, error);
  if (backend == nullptr) throw std::runtime_error("weft cannot generate code: " + error);
  machine.reset(backend->createTargetMachine(target.triple, target.name, target.features, {},
                                             llvm::Reloc::PIC_, llvm::CodeModel::Small,
                                             llvm::CodeGenOptLevel::Less));
  last = target;
  return *machine;
}

std::string objectOf(const Kernel& kernel, const Processor& target) {
  return generate(kernel, target, llvm::CodeGenFileType::ObjectFile);
}

std::string objectOf(const Tile& tile, const Processor& target) {
  return generate(tile, target, llvm::CodeGenFileType::ObjectFile);
}

std::string objectOf(const ThinTile& tile, const Processor& target) {
  return translate(target, llvm::CodeGenFileType::ObjectFile, 1,
                   [&](llvm::Function& function) { emitThinTile(tile, target, function); });
}

int64_t lanesOf(const Kernel& kernel, const Processor& target) { return lanesFor(kernel, target); }

std::string assemblyOf(const Tile& tile, const Processor& target) {
  return generate(tile, target, llvm::CodeGenFileType::AssemblyFile);
}

std::string assemblyOf(const Kernel& kernel, const Processor& target) {
  return generate(kernel, target, llvm::CodeGenFileType::AssemblyFile);
}

}  // namespace weft::cpu
