#pragma once

#include <array>
#include <unordered_map>

#include "ir/affine.h"
#include "ir/graph.h"

namespace weft {

/// The position of an instruction in its list.
using ValueId = int32_t;
inline constexpr ValueId kNoValue = -1;

/// The tag of a Reduce over the rows of a window, which is too short to need a wider sum.
inline constexpr int32_t kShortSum = 1;
/// The tag of a Mul of I64 whose factors both fit in a U32. Vectors multiply those far faster.
inline constexpr int32_t kNarrowFactors = 1;

/// The work for one element. Besides the pointwise primitives:
///
///   Op          Operands              Immediate  Meaning
///   Constant    -                     bits
///   Scalar      -                     slot
///   Index       -                     origin     the value of `address`, as an integer
///   Load        displacement, guard   node       unspecified where the guard is false
///   Store       displacement, value   node
///   Accumulate  displacement, value   node       combines with memory, as its tag says
///   Reduce      value                 combiner   combines over the inner loops
///   Scan        value                 combiner   the same, up to and with this iteration
///   Check       failed, culprit       node
///   Spill       value                 row        keeps a value for a later loop over the same row
///   Reload      -                     row
///
/// A displacement or guard may be absent.
struct Instruction {
  Op op = Op::Constant;
  DType type = DType::Bool;
  /// In a kernel: even blocks run once for each outer position, odd ones loop over the inner ones.
  uint16_t block = 0;
  std::array<ValueId, 3> operands{kNoValue, kNoValue, kNoValue};
  int32_t address = -1;
  /// Tells apart instructions of one node that must not merge when their sizes happen to be equal.
  /// A write, a Reduce and a Mul have it say more about what they do.
  int32_t tag = 0;
  int64_t immediate = 0;

  bool isInInnerLoop() const { return block % 2 == 1; }
  bool loads(NodeId id) const { return op == Op::Load && node() == id; }
  bool writesMemory() const { return has(op, trait::kWritesMemory); }
  /// For a Load or a write: whether data moves its address.
  bool isDisplaced() const { return operands[0] != kNoValue; }
  /// For a Reduce or a Scan.
  Op combiner() const { return static_cast<Op>(immediate); }
  /// For a Store, kOverwrite.
  Op writeCombiner() const { return static_cast<Op>(tag); }
  NodeId node() const { return static_cast<NodeId>(immediate); }

  friend bool operator==(const Instruction&, const Instruction&) = default;
};

/// One loop of an iteration space. Outer loops may run in parallel. Inner ones run in order for
/// each outer position: they are what a reduction combines, or where a scatter may collide.
struct Loop {
  int64_t extent = 1;
  bool inner = false;

  friend bool operator==(const Loop&, const Loop&) = default;
};

using Loops = std::vector<Loop>;

/// Instructions, with the addresses that they refer to. Strides are per loop, in elements.
struct Body {
  std::vector<Instruction> code;
  std::vector<Affine> addresses;

  const Affine& addressOf(const Instruction& instruction) const {
    return addresses[instruction.address];
  }
};

/// Appends to a Body, and returns the earlier instruction when an equal one is there already.
class BodyBuilder {
 public:
  ValueId add(const Instruction& instruction);
  ValueId add(Instruction instruction, const Affine& address);

  const Instruction& operator[](ValueId id) const { return body_.code[id]; }
  Body finish() { return std::move(body_); }

 private:
  struct Hash {
    size_t operator()(const Instruction& instruction) const;
  };

  Body body_;
  std::unordered_map<Instruction, ValueId, Hash> known_;
};

/// The computation of one node, with everything that is inlined into it. Its last instruction is
/// its effect: a Store, an Accumulate or a Check.
struct Stage {
  NodeId node = kNoNode;
  Loops loops;
  Body body;
  /// For a partial write: it reads elements of its base that it also overwrites elsewhere.
  bool needs_fresh_buffer = false;

  const Instruction& effect() const { return body.code.back(); }
  /// Its first load of a node, or null.
  const Instruction* findLoad(NodeId id) const;
  bool reduces() const {
    return body.code.size() > 1 && body.code[body.code.size() - 2].op == Op::Reduce;
  }
};

int64_t iterationCount(const Loops& loops);
int64_t innerCount(const Loops& loops);

/// Merges neighbouring loops of one kind wherever every address allows it.
void coalesce(Loops& loops, std::vector<Affine>& addresses);

}  // namespace weft
