#include "targets/cpu/llvm/epilogue_emitter.h"

#include "targets/cpu/llvm/arithmetic.h"

namespace weft::cpu {

EpilogueEmitter::EpilogueEmitter(TileBuilder& builder, Value* arguments)
    : b_(builder),
      kernel_(builder.tile.epilogue->kernel),
      sums_(builder.tile.epilogue->sums),
      arguments_(arguments) {
  for (const Instruction& code : kernel_.code) {
    State state{(kernel_.moves(code, 0) ? kByRow : 0) | (kernel_.moves(code, 1) ? kByColumn : 0)};
    for (const ValueId id : code.operands)
      state.changes |= id == kNoValue ? 0 : states_[id].changes;
    if (states_.size() == sums_) state.changes = kByRow | kByColumn;
    states_.push_back(state);
  }
  computeAll(0, nullptr);
}

Value* EpilogueEmitter::argument(int64_t number) {
  return b_.CreateLoad(b_.getInt64Ty(), b_.after(arguments_, number * sizeof(int64_t)));
}

void EpilogueEmitter::setRows(llvm::ArrayRef<Value*> rows) {
  rows_ = rows.size();
  for (size_t id = 0; id < states_.size(); ++id) {
    const Instruction& code = kernel_.code[id];
    states_[id].addresses.clear();
    if (id == sums_ || !kernel_.moves(code, 0)) continue;
    const int32_t known = kernel_.accesses[code.address].strides[0];
    Value* stride = known >= 0 ? argument(known) : b_.index(Access::strideOf(known));
    Value* base = addressOf(id, 0, nullptr);
    for (Value* row : rows) {
      states_[id].addresses.push_back(
          b_.CreateGEP(b_.memoryType(code.type), base, b_.CreateMul(row, stride)));
    }
  }
  computeAll(kByRow, nullptr);
}

Value* EpilogueEmitter::addressOf(size_t id, size_t row, Value* column) {
  const Instruction& code = kernel_.code[id];
  const Access& access = kernel_.accesses[code.address];
  Value* address = nullptr;
  if (states_[id].addresses.empty()) {
    address = argument(access.base);
    if (access.leader != kNoValue) {
      const Access& leader = kernel_.accesses[kernel_.code[access.leader].address];
      address = b_.CreateAdd(address, argument(leader.base));
    }
    address = b_.CreateIntToPtr(address, b_.getPtrTy());
  } else {
    address = states_[id].addresses[row];
  }
  return column != nullptr && kernel_.moves(code, 1)
             ? b_.CreateGEP(b_.memoryType(code.type), address, column)
             : address;
}

Value* EpilogueEmitter::operand(const Instruction& code, size_t position, size_t row) const {
  const State& source = states_[code.operands[position]];
  return source.values[(source.changes & kByRow) != 0 ? row : 0];
}

Value* EpilogueEmitter::compute(size_t id, size_t row, Value* column) {
  const Instruction& code = kernel_.code[id];
  const auto splat = [&](Value* scalar) { return b_.CreateVectorSplat(b_.lanes, scalar); };
  switch (code.op) {
    case Op::Constant: return splat(emitNumber(b_, code.type, b_.index(code.immediate)));
    case Op::Scalar: return splat(emitNumber(b_, code.type, argument(code.immediate)));
    case Op::Load: {
      Value* address = addressOf(id, row, column);
      return kernel_.moves(code, 1)
                 ? b_.fromMemory(code.type, b_.load(address, code.type, 0, b_.lanes))
                 : splat(
                       b_.fromMemory(code.type, b_.CreateLoad(b_.memoryType(code.type), address)));
    }
    default: break;
  }
  llvm::SmallVector<Value*, 3> operands;
  for (size_t i = 0; i < code.operands.size() && code.operands[i] != kNoValue; ++i)
    operands.push_back(operand(code, i, row));
  const DType type = kernel_.code[code.operands[0]].type;
  if (code.op == Op::Select) return b_.CreateSelect(operands[0], operands[1], operands[2]);
  return code.op == Op::Cast ? emitCast(b_, operands[0], type, code.type)
                             : emitPointwise(b_, code.op, type, operands);
}

void EpilogueEmitter::computeAll(unsigned changes, Value* column) {
  const size_t rows = (changes & kByRow) != 0 ? rows_ : 1;
  for (size_t id = 0; id < states_.size(); ++id) {
    if (states_[id].changes != changes || id == sums_ || kernel_.code[id].op == Op::Store) continue;
    states_[id].values.resize(rows);
    // The rows fill each other's latencies.
    for (size_t row = 0; row < rows; ++row) states_[id].values[row] = compute(id, row, column);
  }
}

void EpilogueEmitter::emit(llvm::ArrayRef<Value*> sums, Value* column) {
  states_[sums_].values.assign(sums.begin(), sums.end());
  computeAll(kByColumn, column);
  computeAll(kByRow | kByColumn, column);
  // A store may overwrite what is loaded, and a row may repeat. So all come last, the first row's
  // last of all.
  for (size_t row = rows_; row-- > 0;) {
    for (size_t id = 0; id < states_.size(); ++id) {
      const Instruction& code = kernel_.code[id];
      if (code.op != Op::Store) continue;
      b_.CreateAlignedStore(b_.toMemory(code.type, operand(code, 1, row)),
                            addressOf(id, row, column), llvm::Align(1));
    }
  }
}

}  // namespace weft::cpu
