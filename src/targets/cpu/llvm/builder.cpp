#include "targets/cpu/llvm/builder.h"

#include <llvm/IR/MDBuilder.h>

namespace weft::cpu {

Builder::Builder(llvm::Function& function)
    : llvm::IRBuilder<>(function.getContext()), function_(function) {
  SetInsertPoint(newBlock());
}

llvm::BasicBlock* Builder::newBlock() {
  return llvm::BasicBlock::Create(getContext(), "", &function_);
}

Type* Builder::registerType(DType type) {
  return type == DType::Bool ? getInt1Ty() : memoryType(type);
}

Type* Builder::memoryType(DType type) {
  if (type == DType::F32) return getFloatTy();
  if (type == DType::F64) return getDoubleTy();
  return getIntNTy(8 * byteSize(type));
}

Value* Builder::toMemory(DType type, Value* value) {
  return type == DType::Bool ? CreateZExt(value, shapedLike(getInt8Ty(), value)) : value;
}

Value* Builder::fromMemory(DType type, Value* value) {
  return type == DType::Bool ? CreateIsNotNull(value) : value;
}

llvm::AllocaInst* Builder::variable(Type* type) {
  llvm::BasicBlock& entry = function_.getEntryBlock();
  return llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
}

llvm::AllocaInst* Builder::variable(Value* initial) {
  llvm::AllocaInst* slot = variable(initial->getType());
  CreateStore(initial, slot);
  return slot;
}

Value* Builder::lanePointer(llvm::AllocaInst* vector, Value* lane) {
  return CreateGEP(vector->getAllocatedType()->getScalarType(), vector, lane);
}

Value* Builder::readLane(llvm::AllocaInst* vector, Value* lane) {
  return CreateLoad(vector->getAllocatedType()->getScalarType(), lanePointer(vector, lane));
}

void Builder::branch(Value* condition, const Body& usual, const Body& rare) {
  llvm::BasicBlock* fork = GetInsertBlock();
  llvm::BasicBlock* join = newBlock();
  const auto emit = [&](const Body& body) {
    if (!body) return join;
    llvm::BasicBlock* start = newBlock();
    SetInsertPoint(start);
    body();
    CreateBr(join);
    return start;
  };
  llvm::BasicBlock* if_true = emit(usual);
  llvm::BasicBlock* if_false = emit(rare);
  SetInsertPoint(fork);
  CreateCondBr(condition, if_true, if_false,
               llvm::MDBuilder(getContext()).createBranchWeights(64, 1));
  SetInsertPoint(join);
}

void Builder::loop(Value* begin, Value* end, int64_t step,
                   const std::function<void(Value*)>& body) {
  llvm::BasicBlock* before = GetInsertBlock();
  llvm::BasicBlock* top = newBlock();
  llvm::BasicBlock* after = newBlock();
  CreateCondBr(CreateICmpSLT(begin, end), top, after);
  SetInsertPoint(top);
  llvm::PHINode* position = CreatePHI(getInt64Ty(), 2);
  position->addIncoming(begin, before);
  body(position);
  Value* next = CreateNSWAdd(position, index(step));
  position->addIncoming(next, GetInsertBlock());
  CreateCondBr(CreateICmpSLT(next, end), top, after);
  SetInsertPoint(after);
}

void Builder::repeat(Value* count, const Body& body) {
  llvm::AllocaInst* left = variable(count);
  llvm::BasicBlock* top = newBlock();
  llvm::BasicBlock* after = newBlock();
  CreateBr(top);
  SetInsertPoint(top);
  body();
  Value* fewer = CreateSub(read(left), index(1));
  CreateStore(fewer, left);
  CreateCondBr(CreateIsNotNull(fewer), top, after);
  SetInsertPoint(after);
}

void Builder::prefetch(Value* address, unsigned locality) {
  CreateIntrinsic(llvm::Intrinsic::prefetch, {getPtrTy()},
                  {address, /*write=*/getInt32(0), getInt32(locality), /*data=*/getInt32(1)});
}

Value* Builder::callPerLane(const std::string& name, llvm::ArrayRef<Value*> operands) {
  Type* type = operands[0]->getType();
  Type* element = type->getScalarType();
  const llvm::FunctionCallee callee = function_.getParent()->getOrInsertFunction(
      element->isFloatTy() ? name + 'f' : name,
      llvm::FunctionType::get(element, llvm::SmallVector<Type*>(operands.size(), element), false));
  if (!type->isVectorTy()) return CreateCall(callee, operands);

  llvm::SmallVector<llvm::AllocaInst*> vectors;
  for (Value* operand : operands) vectors.push_back(variable(operand));
  const unsigned lanes = llvm::cast<llvm::FixedVectorType>(type)->getNumElements();
  loop(index(0), index(lanes), 1, [&](Value* lane) {
    llvm::SmallVector<Value*> arguments;
    for (llvm::AllocaInst* vector : vectors) arguments.push_back(readLane(vector, lane));
    CreateStore(CreateCall(callee, arguments), lanePointer(vectors[0], lane));
  });
  return read(vectors[0]);
}

}  // namespace weft::cpu
