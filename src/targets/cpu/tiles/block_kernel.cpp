#include "targets/cpu/tiles/block_kernel.h"

#include "runtime/memory/scratch.h"

namespace weft::cpu {

BlockKernel::BlockKernel(KernelCache& cache, LoopNest nest) {
  const Kernel& kernel = nest.kernel;
  code_ = requestCode(cache, kernel);
  arguments_ = std::move(nest.arguments);
  lanes_ = lanesOf(kernel);
  spilled_rows_ = kernel.count(Op::Spill);
  lanes_are_outer_ = kernel.lanes_are_outer;
  auto buffer = arguments_.buffers.begin();
  for (const Instruction& instruction : kernel.code) {
    if (instruction.address < 0 || kernel.accesses[instruction.address].leader != kNoValue)
      continue;
    const bool in_memory = instruction.op != Op::Index;
    cursors_.push_back({kernel.accesses[instruction.address],
                        in_memory ? byteSize(instruction.type) : 1,
                        in_memory ? (buffer++)->node : kNoNode});
  }
}

std::span<const std::byte> BlockKernel::rowsInMemory(std::span<std::byte* const> addresses,
                                                     NodeId sums, Interval rows) const {
  const Ints& values = arguments_.values;
  for (const auto& [access, element_bytes, node] : cursors_) {
    if (node == kNoNode || node == sums || access.strides[0] < 0 ||
        access.strides[1] != Access::kUnit || values[access.strides[0]] != values[1]) {
      continue;
    }
    const int64_t row_bytes = values[1] * element_bytes;
    return std::span(addresses[node] + values[access.base] + (rows.first * row_bytes),
                     rows.count * row_bytes);
  }
  return {};
}

void BlockKernel::run(std::span<std::byte* const> addresses, IntSpan scalars, Interval rows,
                      Interval columns, std::span<const Place> places) const {
  Ints arguments = arguments_.bound(addresses, scalars);
  arguments[0] = rows.count;
  arguments[1] = columns.count;
  const auto strideOf = [&](int32_t stride) {
    return stride >= 0 ? arguments[stride] : Access::strideOf(stride);
  };
  for (const auto& [access, element_bytes, node] : cursors_) {
    if (const auto place = std::ranges::find(places, node, &Place::node); place != places.end()) {
      arguments[access.base] = reinterpret_cast<int64_t>(place->data);
      if (access.strides[0] >= 0) arguments[access.strides[0]] = place->row_stride / element_bytes;
      continue;
    }
    arguments[access.base] += element_bytes * ((rows.first * strideOf(access.strides[0])) +
                                               (columns.first * strideOf(access.strides[1])));
  }

  const int64_t vectors = ceilDiv(columns.count, lanes_);
  const int64_t row_bytes = vectors * lanes_ * kLaneBytes;
  const Memory spills = spilled_rows_ > 0 ? allocateScratch(spilled_rows_ * row_bytes) : nullptr;
  const Slice slice{.end_item = rows.count * (lanes_are_outer_ ? vectors : 1),
                    .row_end = columns.count,
                    .rows = spills.get(),
                    .row_bytes = row_bytes};
  code_->as<KernelFunction>()(arguments.data(), &slice);
}

}  // namespace weft::cpu
