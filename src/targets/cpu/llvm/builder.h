#pragma once

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include <functional>

#include "ir/dtype.h"

namespace weft::cpu {

using llvm::Type;
using llvm::Value;

/// An IRBuilder with structured control flow. Mutable state lives in `variable`s, which are
/// promoted to registers before code generation.
class Builder : public llvm::IRBuilder<> {
 public:
  explicit Builder(llvm::Function& function);

  /// Bool is one bit in a register and a byte in memory; 16-bit floats are kept as their bits.
  Type* registerType(DType type);
  Type* memoryType(DType type);
  Value* toMemory(DType type, Value* value);
  Value* fromMemory(DType type, Value* value);
  /// `element`, as a vector if `like` is one.
  static Type* shapedLike(Type* element, Value* like) {
    return like->getType()->getWithNewType(element);
  }
  static bool isVector(Value* value) { return value->getType()->isVectorTy(); }

  Value* index(int64_t value) { return getInt64(static_cast<uint64_t>(value)); }
  Value* any(Value* mask) { return isVector(mask) ? CreateOrReduce(mask) : mask; }

  llvm::AllocaInst* variable(Type* type);
  llvm::AllocaInst* variable(Value* initial);
  Value* read(llvm::AllocaInst* variable) {
    return CreateLoad(variable->getAllocatedType(), variable);
  }
  /// A vector on the stack, whose lanes can be addressed by a run-time number.
  Value* lanePointer(llvm::AllocaInst* vector, Value* lane);
  Value* readLane(llvm::AllocaInst* vector, Value* lane);

  using Body = std::function<void()>;
  /// Either body may be empty. The second is laid out as the rare one.
  void branch(Value* condition, const Body& usual, const Body& rare);
  void loop(Value* begin, Value* end, int64_t step, const std::function<void(Value*)>& body);

  /// `count` is at least 1.
  void repeat(Value* count, const Body& body);

  /// A locality of 3 is the first cache, and 2 the second.
  void prefetch(Value* address, unsigned locality);

  /// Calls the C library's `name` (`namef` for floats) on each lane.
  Value* callPerLane(const std::string& name, llvm::ArrayRef<Value*> operands);

 private:
  llvm::BasicBlock* newBlock();

  llvm::Function& function_;
};

}  // namespace weft::cpu
