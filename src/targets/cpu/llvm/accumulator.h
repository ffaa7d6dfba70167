#pragma once

#include "codegen/kernel.h"
#include "targets/cpu/llvm/builder.h"

namespace weft::cpu {

/// The running totals of a reduction or a scan, one in each lane.
class Accumulator {
 public:
  /// Starts them at the identity.
  Accumulator(Builder& builder, const Instruction& code, unsigned lanes);

  Value* totals() const { return b_->read(totals_); }
  /// Only lanes where `active` holds count, if it is given.
  void add(Value* terms, Value* active = nullptr) const;
  Value* totalOfLanes() const;
  /// These return the running results. In the second, the lanes are steps of one row.
  Value* scanEachLane(Value* terms) const;
  Value* scanAcrossLanes(Value* terms, Value* active) const;

 private:
  Value* identity() const;
  Value* combine(Value* total, Value* term) const;
  Value* foldLanes(Value* vector, llvm::function_ref<Value*(Value*, Value*)> fold) const;

  Builder* b_;
  const Instruction* code_;
  unsigned lanes_;
  llvm::AllocaInst* totals_;
};

}  // namespace weft::cpu
