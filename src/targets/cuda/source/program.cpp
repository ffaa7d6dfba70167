#include "targets/cuda/source/program.h"

#include <algorithm>

#include "support/bytes.h"
#include "targets/cuda/source/abi.h"

namespace weft::cuda {
namespace {

constexpr int64_t kVectorBytes = 16;
constexpr int64_t kMaxLanes = 8;
/// A kernel with more work for each element does not wait for memory, and each lane is more code.
constexpr int kMaxVectorCost = 512;
/// Leaves room for the lanes and threads that run past the end of a loop.
constexpr int64_t kMaxNarrowIndex = int64_t{1} << 30;

bool touchesMemory(const Instruction& instruction) {
  return instruction.op == Op::Load || instruction.writesMemory();
}

bool needsWideIndices(const LoopNest& nest) {
  const Ints& values = nest.arguments.values;
  const IntSpan extents = IntSpan(values).first(nest.kernel.rank());
  const auto reaches_far = [&](const Access& access) {
    int64_t reach = 0;
    for (size_t loop = 0; loop < extents.size(); ++loop) {
      const int32_t stride = access.strides[loop];
      reach += extents[loop] * std::abs(stride >= 0 ? values[stride] : Access::strideOf(stride));
    }
    return reach > kMaxNarrowIndex;
  };
  return product(extents.first(nest.kernel.outer_rank)) > kMaxNarrowIndex ||
         product(extents.subspan(nest.kernel.outer_rank)) > kMaxNarrowIndex ||
         std::ranges::any_of(nest.kernel.accesses, reaches_far);
}

}  // namespace

Program::Program(const LoopNest& nest)
    : kernel(nest.kernel),
      has_wide_indices(needsWideIndices(nest)),
      varies_(kernel.varyingValues()) {
  lanes = chooseLanes();
}

bool Program::isContiguous(const Instruction& access) const {
  const auto is_uniform = [&](ValueId id) { return id == kNoValue || !varies_[id]; };
  if ((access.op != Op::Load && access.op != Op::Store) || kernel.laneLoop() < 0) return false;
  return kernel.accesses[access.address].strides[kernel.laneLoop()] == Access::kUnit &&
         is_uniform(access.operands[0]) &&
         (access.op == Op::Store || is_uniform(access.operands[1]));
}

/// With one lane, neighbouring threads take neighbouring elements, which suits scattered accesses.
int Program::chooseLanes() const {
  int contiguous = 0;
  int scattered = 0;
  int cost = 0;
  int64_t widest = 1;
  for (size_t id = 0; id < kernel.code.size(); ++id) {
    const Instruction& instruction = kernel.code[id];
    if (!varies_[id]) continue;
    cost += costOf(instruction.op);
    if (!touchesMemory(instruction)) continue;
    if (instruction.op == Op::Accumulate) return 1;
    ++(isContiguous(instruction) ? contiguous : scattered);
    if (isContiguous(instruction)) widest = std::max(widest, byteSize(instruction.type));
  }
  if (contiguous == 0 || contiguous < scattered || cost > kMaxVectorCost) return 1;
  return static_cast<int>(std::min(kVectorBytes / widest, kMaxLanes));
}

bool Program::collides(const Instruction& write) const {
  if (!write.writesMemory() || !write.isInInnerLoop()) return false;
  const std::span inner = std::span(kernel.accesses[write.address].strides).last(kernel.inner_rank);
  return std::ranges::count(inner, Access::kZero) > 0;
}

int64_t Program::spilledLaneBytes() const {
  int64_t bytes = 0;
  for (const Instruction& instruction : kernel.code) {
    if (instruction.op == Op::Spill) bytes = std::max(bytes, byteSize(instruction.type));
  }
  return bytes;
}

int64_t Program::workWords() const {
  const size_t bytes = sizeof(Share) + (kernel.rank() * sizeof(Divisor));
  return static_cast<int64_t>(bytes / sizeof(int64_t)) + kernel.argument_count;
}

/// A batch is its count, and for each set the first block and the arguments.
int64_t Program::batchCapacity() const { return (kMaxParameterWords - 1) / (workWords() + 1); }

std::string Program::key() const {
  std::string key = kernel.key();
  appendToKey(key, std::array{has_wide_indices, is_batched});
  return key;
}

}  // namespace weft::cuda
