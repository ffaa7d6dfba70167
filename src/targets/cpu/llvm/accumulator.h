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
  Value* totalOfLanes() const;
  /// Returns the running results. Only lanes where `active` holds count, if it is given.
  Value* add(Value* terms, Value* active = nullptr) const;
  /// The same, where the lanes are steps of one row.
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
