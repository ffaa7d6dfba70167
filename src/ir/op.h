#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace weft {

namespace trait {
enum : uint32_t {
  // Where it is legal.
  kRecorded = 1U << 0U,  ///< In a graph as it is recorded.
  kLaidOut = 1U << 1U,   ///< In a graph whose layouts have been chosen.
  kKernel = 1U << 2U,    ///< As an `Instruction`.
  // What it takes.
  kVariadic = 1U << 3U,    ///< More operands may follow.
  kPointwise = 1U << 4U,   ///< Operands have its own shape, or no dimensions.
  kArithmetic = 1U << 5U,  ///< No 16-bit floats.
  kFloatsOnly = 1U << 6U,
  kIntegersOnly = 1U << 7U,
  kTakesBuffers = 1U << 8U,  ///< Operands must be in memory.
  kTrustsData = 1U << 9U,    ///< It indexes by its data or judges it, so that must be real.
  // What it does.
  kComparison = 1U << 10U,
  kTranscendental = 1U << 11U,  ///< Of one operand, and computed by a polynomial.
  kNumber = 1U << 12U,          ///< One value for a whole launch.
  kTrivial = 1U << 13U,         ///< It is no work of its own.
  kStrided = 1U << 14U,         ///< A layout selects from its first operand.
  kPartialWrite = 1U << 15U,
  kReduction = 1U << 16U,
  kMayFail = 1U << 17U,
  kEffect = 1U << 18U,  ///< In a kernel, it gives nothing to the rest of its own block.
  kWritesMemory = 1U << 19U,
  // How it is scheduled.
  kNeverInlined = 1U << 20U,
  kExternal = 1U << 21U,  ///< No stage computes it.
  kCall = 1U << 22U,      ///< A step of its own, which its Results follow.
  kTiled = 1U << 23U,     ///< A call of generated code that works on tiles.
  kTakesEpilogue = 1U << 24U,
  kHasRegions = 1U << 25U,  ///< A call of graphs that it holds.

  kGraph = kRecorded | kLaidOut,
  kAnywhere = kGraph | kKernel,
  kMath = kAnywhere | kPointwise | kArithmetic,
  kFloatMath = kMath | kFloatsOnly,
  kPolynomial = kFloatMath | kTranscendental,
  kBitwise = kMath | kIntegersOnly,
  kCompare = kMath | kComparison,
  kCombine = kAnywhere | kArithmetic | kReduction,
  kWrite = kGraph | kStrided | kPartialWrite | kNeverInlined,
  kAnyCall = kGraph | kCall | kExternal | kTakesBuffers,
  kRoutine = kAnyCall | kTiled,
  kControlFlow = kAnyCall | kHasRegions | kVariadic | kTrustsData,
};
}  // namespace trait

/// A list that the recorder keeps beside the graph, and that a node's slot indexes.
enum class SideTable : uint8_t { None, Inputs, Scalars, Checks, Calls };
/// Indexed by SideTable.
using SlotShifts = std::array<int64_t, 5>;

/// All that the passes, the verifier and the text form know of a primitive.
struct OpTraits {
  std::string_view name;
  uint32_t operands;
  /// Roughly a count of vector instructions.
  int cost;
  uint32_t flags;
  /// Its attributes, in the order in which they are stored. `printer.h` explains the notation.
  std::string_view syntax;
  SideTable side_table = SideTable::None;
};

// One OpTraits for each primitive. `Graph` and `Instruction` give their meanings.
// clang-format off
#define WEFT_ATTENTION \
  "slot <int> query <layout> key <layout> value <layout> gradient <layout> causal? " \
  "drops? key_count_slot <int> * mask <layout>"
#define WEFT_FLOW "scalars <int> + <int> checks <int> + <int> calls <int> + <int> may_fail? "
#define WEFT_OPS(X) \
  X(Input,    0, 0,  kGraph | kExternal, "slot <int>", Inputs) \
  X(Empty,    0, 0,  kGraph | kTrivial) \
  X(Constant, 0, 0,  kAnywhere | kNumber | kTrivial, "<number>") \
  X(Scalar,   0, 0,  kAnywhere | kNumber | kTrivial, "slot <int>", Scalars) \
  X(Iota,     0, 1,  kGraph) \
  X(View,     1, 0,  kGraph | kStrided | kTrivial, "strides <list> offset <int>") \
  X(Gather,   1, 4,  kGraph | kStrided | kVariadic | kTrustsData, \
    "strides <list> offset <int> * extent <int> stride <int>") \
  X(Pad,      2, 3,  kGraph, "at <list>") \
  X(Reduce,   1, 1,  kCombine | kEffect, "by <op> over <dims> unrolled?") \
  X(Scan,     1, 12, kCombine | kNeverInlined, "by <op> over <dims>") \
  X(Update,   2, 0,  kWrite, "strides <list> offset <int>") \
  X(Scatter,  2, 4,  kWrite | kVariadic | kTrustsData, \
    "strides <list> offset <int> by <op> * extent <int> stride <int>") \
  X(Check,    2, 1,  kAnywhere | kEffect | kNeverInlined | kMayFail | kTrustsData, \
    "slot <int>", Checks) \
  X(Anchor,   1, 0,  kRecorded) \
  X(Keep,     1, 0,  kGraph | kTakesBuffers | kTrivial) \
  X(Call,     0, 0,  kAnyCall | kVariadic, "slot <int> may_fail? <name>", Calls) \
  X(Contract, 2, 0,  kRoutine | kTakesEpilogue, \
    "left <layout> right <layout> depth_rank <int> batch_follows_rows? " \
    "* margin row_dim <int> depth_dim <int> start <int> step <int> dilation <int> size <int>") \
  X(ContractCodes, 2, 0, kRoutine | kTakesEpilogue | kVariadic, \
    "left <layout> right <layout> codes <type> weights <type> " \
    "* then <op> <layout> rounded <type>") \
  X(ContractGroups, 3, 0, kRoutine, "left <layout> right <layout> splits_depth?") \
  X(MultiplySparse, 3, 0, kRoutine | kTakesEpilogue | kMayFail | kTrustsData, \
    "slot <int> rows <int> depth <int> columns <int> indices <layout> values <layout>", Checks) \
  X(Attend,         3, 0, kRoutine | kVariadic, WEFT_ATTENTION, Scalars) \
  X(AttendBackward, 6, 0, kRoutine | kVariadic, WEFT_ATTENTION, Scalars) \
  X(Append,   2, 0,  kRoutine, "slot <int> along <int> rows <layout>", Scalars) \
  X(Convolve, 2, 0,  kRoutine, \
    "role <int> groups <int> input <sizes> filter <sizes> " \
    "* positions <int> start <int> step <int> dilation <int>") \
  X(Sort,     1, 0,  kRoutine, "along <int> descending?") \
  X(Shard,    1, 0,  kRoutine, \
    "mesh <sizes> devices <ints> * dim <int> axis <int> outer <int> size <int>") \
  X(Loop,     0, 0,  kControlFlow, \
    WEFT_FLOW "trips <int> reversed? carried <int> sliced <int> body <region>") \
  X(While,    1, 0,  kControlFlow, WEFT_FLOW "carried <int> body <region>") \
  X(Branch,   1, 0,  kControlFlow, WEFT_FLOW "then <region> else <region>") \
  X(Result,   1, 0,  kGraph | kExternal, "preallocated?") \
  \
  X(Cast,  1, 1, kAnywhere | kPointwise)  X(Select, 3, 1, kAnywhere | kPointwise) \
  X(Neg,   1, 1,  kMath)        X(Abs,      1, 1,  kMath)        X(MulAdd,     3, 1,  kMath) \
  X(Add,   2, 1,  kMath)        X(Sub,      2, 1,  kMath)        X(Mul,        2, 1,  kMath) \
  X(Div,   2, 4,  kMath)        X(Rem,      2, 48, kMath)        X(Pow,        2, 96, kFloatMath) \
  X(Max,   2, 1,  kMath)        X(Min,      2, 1,  kMath)        X(CopySign,   2, 1,  kFloatMath) \
  X(Floor, 1, 1,  kFloatMath)   X(Ceil,     1, 1,  kFloatMath)   X(Trunc,      1, 1,  kFloatMath) \
  X(Round, 1, 1,  kFloatMath)   X(Sqrt,     1, 7,  kFloatMath)   X(Exp,        1, 16, kPolynomial) \
  X(Expm1, 1, 20, kPolynomial)  X(Log,      1, 24, kPolynomial)  X(Log2,       1, 24, kPolynomial) \
  X(Log10, 1, 48, kPolynomial)  X(Log1p,    1, 32, kPolynomial)  X(Sin,        1, 32, kPolynomial) \
  X(Cos,   1, 32, kPolynomial)  X(Atan,     1, 24, kPolynomial)  X(Tanh,       1, 24, kPolynomial) \
  X(Erf,   1, 36, kPolynomial)  X(Not,      1, 1,  kBitwise)     X(RandomBits, 2, 96, kBitwise) \
  X(And,   2, 1,  kBitwise)     X(Or,       2, 1,  kBitwise)     X(ShiftLeft,  2, 1,  kBitwise) \
  X(Xor,   2, 1,  kBitwise)     X(Equal,    2, 1,  kCompare)     X(ShiftRight, 2, 1,  kBitwise) \
  X(Less,  2, 1,  kCompare)     X(NotEqual, 2, 1,  kCompare)     X(LessEqual,  2, 1,  kCompare) \
  \
  X(Index,      0, 1, kKernel) \
  X(Load,       2, 1, kKernel) \
  X(Store,      2, 1, kKernel | kEffect | kWritesMemory) \
  X(Accumulate, 2, 2, kKernel | kEffect | kWritesMemory) \
  X(Spill,      1, 1, kKernel | kEffect) \
  X(Reload,     0, 1, kKernel)
// clang-format on

#define WEFT_ENUMERATOR(name, ...) name,
enum class Op : uint8_t { WEFT_OPS(WEFT_ENUMERATOR) };

#define WEFT_ROW(name, ...) OpTraits{#name, __VA_ARGS__},
inline constexpr std::array kOpTraits = [] {
  using namespace trait;
  using enum SideTable;
  return std::array{WEFT_OPS(WEFT_ROW)};
}();

/// In place of a combiner: a scatter that replaces what is there.
inline constexpr Op kOverwrite = Op::Store;

constexpr const OpTraits& traitsOf(Op op) { return kOpTraits[static_cast<size_t>(op)]; }
/// Whether it has any of `traits`.
constexpr bool has(Op op, uint32_t traits) { return (traitsOf(op).flags & traits) != 0; }

constexpr std::string_view nameOf(Op op) { return traitsOf(op).name; }
constexpr int costOf(Op op) { return traitsOf(op).cost; }
constexpr bool takesOperands(Op op, size_t count) {
  return has(op, trait::kVariadic) ? count >= traitsOf(op).operands
                                   : count == traitsOf(op).operands;
}
constexpr bool isPointwise(Op op) { return has(op, trait::kPointwise); }
constexpr bool isComparison(Op op) { return has(op, trait::kComparison); }
constexpr bool isPartialWrite(Op op) { return has(op, trait::kPartialWrite); }
constexpr bool isReduction(Op op) { return has(op, trait::kReduction); }
constexpr bool isEffect(Op op) { return has(op, trait::kEffect); }
constexpr bool isContraction(Op op) { return op == Op::Contract || op == Op::ContractCodes; }
constexpr bool isRoutine(Op op) { return has(op, trait::kTiled); }
constexpr bool isControlFlow(Op op) { return has(op, trait::kHasRegions); }
constexpr bool isCall(Op op) { return has(op, trait::kCall); }
/// A step of its own, across which fusion does not move work.
constexpr bool isBarrier(Op op) { return has(op, trait::kCall | trait::kPartialWrite); }

}  // namespace weft
