#include "targets/cpu/llvm/accumulator.h"

#include <numeric>

#include "codegen/instructions.h"
#include "targets/cpu/llvm/arithmetic.h"

namespace weft::cpu {

Accumulator::Accumulator(Builder& builder, const Instruction& code, unsigned lanes)
    : b_(&builder), code_(&code), lanes_(lanes), totals_(builder.variable(identity())) {}

Value* Accumulator::identity() const {
  const DType type = accumulatorType(*code_);
  return b_->CreateVectorSplat(
      lanes_, emitNumber(*b_, type, b_->index(identityOf(code_->combiner(), type))));
}

Value* Accumulator::combine(Value* total, Value* term) const {
  return emitPointwise(*b_, code_->combiner(), accumulatorType(*code_), {total, term});
}

void Accumulator::add(Value* terms, Value* active) const {
  if (active != nullptr) terms = b_->CreateSelect(active, terms, identity());
  scanEachLane(terms);
}

/// A short row's time is this chain's. So NaN is sought beside it, not at each of its links.
Value* Accumulator::totalOfLanes() const {
  Value* vector = totals();
  const Op op = code_->combiner();
  if ((op != Op::Max && op != Op::Min) || !isFloat(code_->type)) {
    return foldLanes(vector, [&](Value* x, Value* y) { return combine(x, y); });
  }
  Value* extreme = foldLanes(vector, [&](Value* x, Value* y) {
    return b_->CreateSelect(op == Op::Max ? b_->CreateFCmpOLT(x, y) : b_->CreateFCmpOGT(x, y), y,
                            x);
  });
  return b_->CreateSelect(b_->any(b_->CreateFCmpUNO(vector, vector)),
                          llvm::ConstantFP::getNaN(extreme->getType()), extreme);
}

Value* Accumulator::foldLanes(Value* vector,
                              llvm::function_ref<Value*(Value*, Value*)> fold) const {
  for (int half = static_cast<int>(lanes_) / 2; half > 0; half /= 2) {
    const auto part = [&](int start) {
      llvm::SmallVector<int> lanes(half);
      std::iota(lanes.begin(), lanes.end(), start);
      return b_->CreateShuffleVector(vector, lanes);
    };
    vector = fold(part(0), part(half));
  }
  return b_->CreateExtractElement(vector, uint64_t{0});
}

Value* Accumulator::scanEachLane(Value* terms) const {
  Value* running = combine(totals(), terms);
  b_->CreateStore(running, totals_);
  return running;
}

/// Every lane holds the last running result.
Value* Accumulator::scanAcrossLanes(Value* terms, Value* active) const {
  const int lanes = static_cast<int>(lanes_);
  llvm::SmallVector<int> picks(lanes);
  terms = b_->CreateSelect(active, terms, identity());
  for (int distance = 1; distance < lanes; distance *= 2) {
    std::iota(picks.begin(), picks.end(), lanes - distance);
    terms = combine(b_->CreateShuffleVector(identity(), terms, picks), terms);
  }
  Value* running = combine(totals(), terms);
  std::ranges::fill(picks, lanes - 1);
  b_->CreateStore(b_->CreateShuffleVector(running, picks), totals_);
  return running;
}

}  // namespace weft::cpu
