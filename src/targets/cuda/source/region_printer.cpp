#include "targets/cuda/source/region_printer.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "targets/cuda/source/arithmetic.h"

namespace weft::cuda {
namespace {

std::string argument(int64_t number) { return join("w.arg[", number, ']'); }

template <typename Predicate>
std::vector<ValueId> filtered(std::span<const ValueId> region, Predicate predicate) {
  std::vector<ValueId> chosen;
  std::ranges::copy_if(region, std::back_inserter(chosen), predicate);
  return chosen;
}

}  // namespace

std::string RegionPrinter::valueOf(ValueId id) const {
  const std::string name = join('v', id, program_.variesAlongLanes(id) ? "[l]" : "");
  // Memory may hold any byte for a true value.
  return at(id).op == Op::Load && at(id).type == DType::Bool ? join("(u8)(", name, " != 0)") : name;
}

std::string RegionPrinter::offsetOf(const Access& access, bool with_lane) const {
  std::string sum;
  for (int32_t loop = 0; loop < std::ssize(access.strides); ++loop) {
    const int32_t stride = access.strides[loop];
    if (stride == Access::kZero) continue;
    if (!sum.empty()) sum += " + ";
    sum += with_lane && loop == program_.kernel.laneLoop() ? join("(i", loop, " + l)")
                                                           : join('i', loop);
    if (stride == Access::kTwo) sum += " * 2";
    if (stride >= 0) sum += " * (Index)" + argument(stride);
  }
  return sum.empty() ? sum : " + (" + sum + ')';
}

std::string RegionPrinter::pointerOf(ValueId id, bool with_lane) const {
  const Kernel& kernel = program_.kernel;
  const Access& access = kernel.accesses[at(id).address];
  std::string base = argument(access.base);
  if (access.leader != kNoValue)
    base += " + " + argument(kernel.accesses[at(access.leader).address].base);
  const ValueId displacement = at(id).operands[0];
  return join("at<", typeName(at(id).type), ">(", base, ')', offsetOf(access, with_lane),
              displacement == kNoValue ? "" : " + " + valueOf(displacement));
}

std::string RegionPrinter::spilledOf(const Instruction& instruction) const {
  return join("spilled<", typeName(instruction.type), ", ", program_.kernel.count(Op::Spill), ", ",
              program_.spilledLaneBytes(), ">(w.share, block, ", instruction.immediate, ", turn)");
}

std::string RegionPrinter::accumulationOf(ValueId id) const {
  const Instruction& code = at(id);
  const DType wide = accumulatorType(code);
  const std::array terms{join('a', id, program_.variesAlongLanes(id) ? "[l]" : ""),
                         printCast(valueOf(code.operands[0]), code.type, wide)};
  return join(terms[0], " = ", printPointwise(code.combiner(), wide, terms));
}

std::string RegionPrinter::expressionOf(ValueId id) const {
  const Instruction& code = at(id);
  switch (code.op) {
    case Op::Constant: return printConstant(code.type, code.immediate);
    case Op::Scalar: return printScalar(code.type, argument(code.immediate));
    case Op::Index: {
      const Access& access = program_.kernel.accesses[code.address];
      return join('(', typeName(code.type), ")(", argument(access.base), offsetOf(access, true),
                  ')');
    }
    case Op::Load: {
      std::string guard = program_.variesAlongLanes(id) ? "l < n" : "";
      if (code.operands[1] != kNoValue)
        guard += (guard.empty() ? "" : " && ") + valueOf(code.operands[1]);
      const std::string element = "*(" + pointerOf(id, true) + ')';
      return guard.empty() ? element : guard + " ? " + element + " : 0";
    }
    case Op::Scan:
      return printCast('(' + accumulationOf(id) + ')', accumulatorType(code), code.type);
    default: break;
  }
  std::vector<std::string> operands;
  DType type = code.type;
  for (const ValueId operand : code.operands) {
    if (operand == kNoValue) continue;
    operands.push_back(valueOf(operand));
    type = at(operand).type;
  }
  return code.op == Op::Cast ? printCast(operands[0], type, code.type)
                             : printPointwise(code.op, type, operands);
}

std::string RegionPrinter::effectOf(ValueId id) const {
  const Instruction& code = at(id);
  if (code.op == Op::Check) {
    return join("if (", valueOf(code.operands[0]), ") raiseFlag(w.share.faults[", code.immediate,
                "], ", valueOf(code.operands[1]), ");");
  }
  if (code.op == Op::Reduce) return accumulationOf(id) + ';';
  const std::string element = "*(" + pointerOf(id, true) + ')';
  const std::string value = valueOf(code.operands[1]);
  return code.op == Op::Store ? join(element, " = ", value, ';')
                              : printAtomicUpdate(code.writeCombiner(), code.type, element, value);
}

void RegionPrinter::enterLanes() {
  if (!std::exchange(is_in_lanes_, true)) out_.open("EACH_LANE");
}

void RegionPrinter::leaveLanes() {
  if (std::exchange(is_in_lanes_, false)) out_.close();
}

/// Alignment is tested as the kernel runs, so that it makes no class of shapes. One branch serves
/// all the accesses, which leaves them free to be under way together.
void RegionPrinter::printVectorAccesses(std::span<const ValueId> accesses) {
  if (accesses.empty()) return;
  std::string misaligned;
  for (const ValueId id : accesses) {
    out_.line(typeName(at(id).type), "* const p", id, " = ", pointerOf(id, false), ';');
    misaligned += join(misaligned.empty() ? "" : " | ", "misalignment(p", id, ')');
  }
  const auto move = [&](ValueId id, const std::string& memory, const char* lane) {
    const std::string value = join('v', id, lane);
    const ValueId guard = at(id).operands[1];
    if (at(id).op == Op::Store) {
      out_.line(memory, " = ", value, ';');
    } else {
      out_.line(guard == kNoValue ? "" : join("if (", valueOf(guard), ") "), value, " = ", memory,
                ';');
    }
  };
  out_.open("if (n == V && (", misaligned, ") == 0)");
  for (const ValueId id : accesses) move(id, join("vectorAt(p", id, ')'), "");
  out_.otherwise();
  out_.open("EACH_LANE if (l < n)");
  for (const ValueId id : accesses) move(id, join('p', id, "[l]"), "[l]");
  out_.close();
  out_.close();
}

/// Each thread scans its own lanes, and then the threads of the row scan their totals.
void RegionPrinter::printScanAlongLanes(ValueId id) {
  const Instruction& code = at(id);
  const DType wide = accumulatorType(code);
  const std::string identity = printIdentity(code.combiner(), wide);
  out_.open("");
  out_.line("const auto combine = ", printCombiner(code.combiner(), wide), ';');
  out_.line(typeName(wide), " own[V], total = ", identity, ';');
  out_.line("EACH_LANE own[l] = total = combine(total, acts && l < n ? ",
            printCast(valueOf(code.operands[0]), code.type, wide), " : ", identity, ");");
  out_.line("const ", typeName(wide), " before = scanRow(total, a", id, ", place, combine);");
  out_.line("EACH_LANE ", valueOf(id), " = ", printCast("combine(before, own[l])", wide, code.type),
            ';');
  out_.close();
}

void RegionPrinter::printValues(std::span<const ValueId> region) {
  const std::vector<ValueId> values =
      filtered(region, [&](ValueId id) { return !isEffect(at(id).op); });
  for (const ValueId id : values) {
    const std::string_view type = typeName(at(id).type);
    if (!program_.variesAlongLanes(id)) {
      out_.line("const ", type, " v", id, " = ", expressionOf(id), ';');
    } else {
      out_.line("Vec<", type, "> v", id, at(id).op == Op::Reload ? " = " + spilledOf(at(id)) : "{}",
                ';');
    }
  }
  printVectorAccesses(filtered(values, [&](ValueId id) { return isVector(id); }));
  for (const ValueId id : values) {
    if (!program_.variesAlongLanes(id) || isVector(id) || at(id).op == Op::Reload) continue;
    if (at(id).op == Op::Scan && !program_.kernel.lanes_are_outer) {
      leaveLanes();
      printScanAlongLanes(id);
    } else {
      enterLanes();
      out_.line('v', id, "[l] = ", expressionOf(id), ';');
    }
  }
  leaveLanes();
}

void RegionPrinter::printEffects(std::span<const ValueId> region, const std::string& condition) {
  const std::vector<ValueId> effects =
      filtered(region, [&](ValueId id) { return isEffect(at(id).op); });
  if (effects.empty()) return;
  const auto is_whole = [&](ValueId id) { return isVector(id) || at(id).op == Op::Spill; };
  out_.open("if (", condition, ')');
  for (const ValueId id : filtered(effects, is_whole)) {
    const Instruction& code = at(id);
    out_.line("Vec<", typeName(code.type), "> v", id, ';');
    out_.line("EACH_LANE v", id, "[l] = ", valueOf(code.operands[code.op == Op::Spill ? 0 : 1]),
              ';');
    if (code.op == Op::Spill) out_.line(spilledOf(code), " = v", id, ';');
  }
  printVectorAccesses(filtered(effects, [&](ValueId id) { return isVector(id); }));
  if (const auto rest = filtered(effects, std::not_fn(is_whole)); !rest.empty()) {
    const bool has_lanes = program_.kernel.lanes_are_outer || at(rest[0]).isInInnerLoop();
    if (has_lanes) out_.open("EACH_LANE if (l < n)");
    for (const ValueId id : rest) out_.line(effectOf(id));
    if (has_lanes) out_.close();
  }
  out_.close();
}

}  // namespace weft::cuda
