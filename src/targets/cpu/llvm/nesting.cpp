#include "targets/cpu/llvm/nesting.h"

#include <algorithm>

namespace weft::cpu {
namespace {

int deepestLoopOf(const Nesting& nesting, const Kernel& kernel, std::span<const Nesting> all) {
  const Instruction& code = *nesting.code;
  if (nesting.level == kPrologue) return kInvariant;
  const bool is_plain_access =
      nesting.hasOwnAddress() && code.operands[0] == kNoValue && code.operands[1] == kNoValue;
  if (nesting.varies || !(is_plain_access || isPointwise(code.op))) return kUnpredictable;
  int deepest = kInvariant;
  for (int loop = 0; is_plain_access && loop < kernel.rank(); ++loop) {
    if (kernel.moves(code, loop)) deepest = loop;
  }
  for (const ValueId operand : code.operands) {
    if (operand != kNoValue) deepest = std::max(deepest, all[operand].follows);
  }
  return deepest;
}

}  // namespace

int levelOfLoop(const Kernel& kernel, int loop) {
  return std::max(kRun, kItem + loop - (kernel.outer_rank - 1));
}

std::vector<Nesting> nestingsOf(const Kernel& kernel) {
  const std::vector<bool> varying = kernel.varyingValues();
  std::vector<Nesting> all;
  for (const Instruction& code : kernel.code) {
    Nesting own{&code, code.address >= 0 ? &kernel.accesses[code.address] : nullptr};
    own.varies = varying[all.size()];
    for (int loop = 0; loop < kernel.rank(); ++loop) {
      if (kernel.moves(code, loop)) own.level = levelOfLoop(kernel, loop);
    }
    for (const ValueId operand : code.operands) {
      if (operand == kNoValue) continue;
      const Nesting& source = all[operand];
      own.level = std::max(own.level, source.code->op == Op::Reduce ? kItem : source.level);
    }
    if (isEffect(code.op) || code.op == Op::Reload || code.op == Op::Scan) {
      own.level = code.isInInnerLoop() ? kItem + kernel.inner_rank : kItem;
      own.varies = kernel.lanes_are_outer || code.isInInnerLoop();
    }
    own.follows = deepestLoopOf(own, kernel, all);
    if (own.varies && own.access != nullptr && code.isDisplaced()) {
      Nesting& displacement = all[code.operands[0]];
      displacement.looks_ahead =
          displacement.follows != kInvariant && displacement.follows != kUnpredictable;
    }
    all.push_back(own);
  }
  return all;
}

}  // namespace weft::cpu
