#include "targets/cpu/tiles/tile_epilogue.h"

#include <algorithm>

namespace weft::cpu {
namespace {

/// Of all copies together. So many take about as long to compile as the rest of a tile.
constexpr int64_t kMaxInstructions = 768;

/// About how many of the processor's instructions it becomes.
int64_t lengthOf(const Instruction& code) {
  if (has(code.op, trait::kTranscendental)) return 24;
  if (code.op == Op::Pow || code.op == Op::Rem || code.op == Op::RandomBits)
    return kMaxInstructions;
  return code.op == Op::Cast && code.type == DType::BF16 ? 4 : 1;
}

bool isPlain(const Kernel& kernel, const Instruction& code) {
  if (code.op != Op::Load && code.op != Op::Store)
    return isPointwise(code.op) || code.op == Op::Constant || code.op == Op::Scalar;
  const int32_t stride = kernel.accesses[code.address].strides[1];
  if (code.isDisplaced()) return false;
  return code.op == Op::Store
             ? stride == Access::kUnit && code.writeCombiner() == kOverwrite
             : (stride == Access::kUnit || stride == Access::kZero) && code.operands[1] == kNoValue;
}

}  // namespace

std::shared_ptr<const TileEpilogue> TileEpilogue::of(const LoopNest& nest, NodeId sums,
                                                     int64_t copies) {
  const Kernel& kernel = nest.kernel;
  const auto& buffers = nest.arguments.buffers;
  const auto buffer = std::ranges::find(buffers, sums, &Arguments::Buffer::node);
  if (kernel.inner_rank > 0 || buffer == buffers.end()) return nullptr;
  TileEpilogue epilogue{kernel};
  std::vector<bool> follows_rows;
  int64_t length = 0;
  for (const Instruction& code : kernel.code) {
    if (!isPlain(kernel, code)) return nullptr;
    if (code.op == Op::Load && kernel.accesses[code.address].base == buffer->argument)
      epilogue.sums = static_cast<ValueId>(follows_rows.size());
    follows_rows.push_back(kernel.moves(code, 0) ||
                           std::ranges::any_of(code.operands, [&](ValueId id) {
                             return id != kNoValue && follows_rows[id];
                           }));
    length += lengthOf(code) * (follows_rows.back() ? copies : 1);
  }
  if (length >= kMaxInstructions) return nullptr;
  return std::make_shared<const TileEpilogue>(std::move(epilogue));
}

}  // namespace weft::cpu
