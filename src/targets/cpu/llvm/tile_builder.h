#pragma once

#include "targets/cpu/llvm/builder.h"
#include "targets/cpu/tiles/tile.h"

namespace weft::cpu {

/// A Builder for the function of one tile.
class TileBuilder : public Builder {
 public:
  TileBuilder(const Tile& tile, const Processor& target, llvm::Function& function)
      : Builder(function),
        tile(tile),
        dot(tile.dot(target)),
        lanes(tile.sliding ? tile.sliding->lanes : target.vectorBytes() / byteSize(dot.sum())),
        work_(function.getArg(0)) {}

  /// These two read a field of the function's argument.
  Value* number(size_t offset) { return CreateLoad(getInt64Ty(), after(work_, offset)); }
  Value* pointer(size_t offset) { return CreateLoad(getPtrTy(), after(work_, offset)); }

  Value* after(Value* address, uint64_t bytes) { return CreatePtrAdd(address, getInt64(bytes)); }
  /// Returns a cursor's address, and moves it on.
  Value* advance(llvm::AllocaInst* cursor, Value* bytes) {
    Value* address = read(cursor);
    CreateStore(CreatePtrAdd(address, bytes), cursor);
    return address;
  }

  Type* vectorOf(DType type, int64_t count) {
    return llvm::FixedVectorType::get(memoryType(type), count);
  }
  /// The `count` elements from number `first` on.
  Value* load(Value* address, DType type, int64_t first, int64_t count) {
    return CreateAlignedLoad(vectorOf(type, count), after(address, first * byteSize(type)),
                             llvm::Align(1));
  }
  /// Lane `l` of the result is lane `source(l)` of `vector`.
  Value* pick(Value* vector, const std::function<int64_t(int64_t)>& source) {
    llvm::SmallVector<int, 16> mask;
    for (int64_t lane = 0; lane < lanes; ++lane) mask.push_back(static_cast<int>(source(lane)));
    return CreateShuffleVector(vector, mask);
  }
  Value* callIntrinsic(std::string_view name, Type* result, llvm::ArrayRef<Value*> operands) {
    llvm::SmallVector<Type*, 3> types;
    for (Value* operand : operands) types.push_back(operand->getType());
    return CreateCall(
        GetInsertBlock()->getModule()->getOrInsertFunction(
            "llvm." + std::string(name), llvm::FunctionType::get(result, types, false)),
        operands);
  }
  /// What the Dot's intrinsic takes as a factor.
  Type* factorType() {
    Type* element = dot.operand == DType::BF16 ? getBFloatTy() : memoryType(dot.operand);
    return llvm::FixedVectorType::get(element, lanes * byteSize(dot.sum()) / byteSize(dot.operand));
  }

  const Tile& tile;
  const Dot& dot;
  /// Of a vector of sums.
  const int64_t lanes;

 private:
  Value* work_;
};

}  // namespace weft::cpu
