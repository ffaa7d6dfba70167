#pragma once

#include <llvm/IR/Module.h>
#include <llvm/Support/CodeGen.h>

#include "targets/cpu/llvm/compiler.h"

namespace weft::cpu {

/// An empty module for `target`.
std::unique_ptr<llvm::Module> makeModule(llvm::LLVMContext& context, const Processor& target);

/// Adds an exported function that returns nothing, and may use the target's widest vectors.
llvm::Function& addFunction(llvm::Module& module, const Processor& target, const char* name,
                            llvm::ArrayRef<llvm::Type*> parameters);

/// Verifies a module, and returns its object file or its assembly. The only IR pass that runs
/// promotes variables to registers. Any number of threads may call it at once.
std::string translate(llvm::Module& module, const Processor& target,
                      llvm::CodeGenFileType form = llvm::CodeGenFileType::ObjectFile);

}  // namespace weft::cpu
