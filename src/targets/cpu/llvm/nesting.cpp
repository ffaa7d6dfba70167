#include "targets/cpu/llvm/nesting.h"

#include <algorithm>

#include "codegen/instructions.h"

namespace weft::cpu {
namespace {

int loopFollowedBy(const Nesting& nesting, const Kernel& kernel, std::span<const Nesting> all) {
  const Instruction& code = *nesting.code;
  if (nesting.level == kPrologue) return kFixed;
  const bool is_plain_access =
      nesting.hasOwnAddress() && code.operands[0] == kNoValue && code.operands[1] == kNoValue;
  if (nesting.varies || !(is_plain_access || isPointwise(code.op))) return kUnforeseeable;
  int deepest = kFixed;
  for (int loop = 0; is_plain_access && loop < kernel.rank(); ++loop) {
    if (nesting.access->strides[loop] != Access::kZero) deepest = loop;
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
  std::vector<Nesting> all;
  for (const Instruction& code : kernel.code) {
    Nesting own{&code, code.address >= 0 ? &kernel.accesses[code.address] : nullptr};
    for (int loop = 0; own.access != nullptr && loop < kernel.rank(); ++loop) {
      if (own.access->strides[loop] == Access::kZero) continue;
      own.level = levelOfLoop(kernel, loop);
      own.varies |= loop == kernel.laneLoop();
    }
    for (const ValueId operand : code.operands) {
      if (operand == kNoValue) continue;
      const Nesting& source = all[operand];
      own.level = std::max(own.level, source.code->op == Op::Reduce ? kItem : source.level);
      own.varies |= source.value_varies;
    }
    if (isEffect(code.op) || code.op == Op::Reload || code.op == Op::Scan) {
      own.level = code.block % 2 == 1 ? kItem + kernel.inner_rank : kItem;
      own.varies = kernel.lanes_are_outer || code.block % 2 == 1;
    }
    own.value_varies = code.op == Op::Reduce ? kernel.lanes_are_outer : own.varies;
    own.follows = loopFollowedBy(own, kernel, all);
    if (own.varies && own.access != nullptr && code.operands[0] != kNoValue) {
      Nesting& displacement = all[code.operands[0]];
      displacement.looks_ahead =
          displacement.follows != kFixed && displacement.follows != kUnforeseeable;
    }
    all.push_back(own);
  }
  return all;
}

}  // namespace weft::cpu
