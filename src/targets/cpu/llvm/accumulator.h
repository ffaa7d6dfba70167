#pragma once

#include <llvm/Analysis/VectorUtils.h>

#include "codegen/kernel.h"
#include "targets/cpu/llvm/arithmetic.h"

namespace weft::cpu {

/// The running totals of a reduction or a scan, one in each lane.
class Accumulator {
 public:
  /// Starts them at the identity.
  Accumulator(Builder& builder, const Kernel& kernel, const Instruction& code, unsigned lanes)
      : b_(&builder),
        code_(&code),
        lanes_(lanes),
        is_one_total_(!kernel.lanes_are_outer),
        totals_(builder.variable(identity())) {
    // Beside a polynomial, widening costs little and registers are short.
    if (code.op != Op::Reduce || accumulatorType(code) == code.type || kernel.hasPolynomial())
      return;
    held_ = builder.variable(llvm::Constant::getNullValue(
        llvm::FixedVectorType::get(builder.registerType(code.type), lanes)));
    holds_term_ = builder.variable(builder.getFalse());
  }

  Value* totals() const { return b_->read(totals_); }

  /// One term of a reduction, in its own type. Widening takes longer than reading, so terms are
  /// first added in twos, and then so are the halves of one total. Unlike a longer chain, that is
  /// exact for equal terms, whose errors would otherwise add up.
  void addTerm(Value* terms, Value* active) const {
    if (held_ == nullptr || active != nullptr) {
      add(emitCast(*b_, terms, code_->type, accumulatorType(*code_)), active);
      return;
    }
    Value* is_second = b_->read(holds_term_);
    b_->branch(is_second, [&] { add(widened(b_->CreateFAdd(b_->read(held_), terms))); }, nullptr);
    b_->CreateStore(terms, held_);
    b_->CreateStore(b_->CreateNot(is_second), holds_term_);
  }
  /// Comes after the last.
  void finishTerms() const {
    if (held_ == nullptr) return;
    b_->branch(b_->read(holds_term_), [&] { add(widened(b_->read(held_))); }, nullptr);
  }

  /// A short row's time is this chain's. So NaN is sought beside it, not at each of its links.
  Value* totalOfLanes() const {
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

  /// Returns the running results. Only lanes where `active` holds count, if it is given.
  Value* add(Value* terms, Value* active = nullptr) const {
    if (active != nullptr) terms = b_->CreateSelect(active, terms, identity());
    Value* running = combine(totals(), terms);
    b_->CreateStore(running, totals_);
    return running;
  }

  /// The same, where the lanes are steps of one row. Each keeps the last running result.
  Value* scanAcrossLanes(Value* terms, Value* active) const {
    terms = b_->CreateSelect(active, terms, identity());
    for (unsigned distance = 1; distance < lanes_; distance *= 2) {
      const auto picks = llvm::createSequentialMask(lanes_ - distance, lanes_, 0);
      terms = combine(b_->CreateShuffleVector(identity(), terms, picks), terms);
    }
    Value* running = combine(totals(), terms);
    const llvm::SmallVector<int> last(lanes_, static_cast<int>(lanes_) - 1);
    b_->CreateStore(b_->CreateShuffleVector(running, last), totals_);
    return running;
  }

 private:
  Value* widened(Value* terms) const {
    if (!is_one_total_) return emitCast(*b_, terms, code_->type, accumulatorType(*code_));
    Value* half = emitCast(*b_, b_->CreateFAdd(halfOf(terms, 0), halfOf(terms, 1)), code_->type,
                           accumulatorType(*code_));
    // Adding these takes no instruction.
    Value* nothing = llvm::ConstantFP::getNegativeZero(half->getType());
    return llvm::concatenateVectors(*b_, {half, nothing});
  }

  Value* halfOf(Value* vector, unsigned number) const {
    const unsigned count =
        llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements() / 2;
    return b_->CreateShuffleVector(vector, llvm::createSequentialMask(number * count, count, 0));
  }

  Value* identity() const {
    const DType type = accumulatorType(*code_);
    return b_->CreateVectorSplat(
        lanes_, emitNumber(*b_, type, b_->index(identityOf(code_->combiner(), type))));
  }

  Value* combine(Value* total, Value* term) const {
    return emitPointwise(*b_, code_->combiner(), accumulatorType(*code_), {total, term});
  }

  Value* foldLanes(Value* vector, llvm::function_ref<Value*(Value*, Value*)> fold) const {
    for (unsigned count = lanes_; count > 1; count /= 2)
      vector = fold(halfOf(vector, 0), halfOf(vector, 1));
    return b_->CreateExtractElement(vector, uint64_t{0});
  }

  Builder* b_;
  const Instruction* code_;
  unsigned lanes_;
  /// Whether the lanes are steps of one row.
  bool is_one_total_;
  llvm::AllocaInst* totals_;
  /// If the totals are wider than the terms: the last term, and whether it has yet to be added.
  llvm::AllocaInst* held_ = nullptr;
  llvm::AllocaInst* holds_term_ = nullptr;
};

}  // namespace weft::cpu
