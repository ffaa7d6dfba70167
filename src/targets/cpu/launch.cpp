#include "targets/cpu/launch.h"

#include <algorithm>
#include <cstring>

#include "runtime/run/run.h"
#include "support/bytes.h"
#include "support/interval.h"

namespace weft::cpu {
namespace {

/// Work is counted in vector instructions.
constexpr int64_t kTaskWork = 24'000;
/// Enough tasks to keep many cores level, and few enough that claiming them costs nothing.
constexpr int64_t kMaxTasks = 256;
/// A band of this many rows stays in the cache while its columns are walked.
constexpr int64_t kBandRows = 64;
/// A scatter's rows go in order, so each thread takes wide columns through all the bands.
constexpr int64_t kOrderedBandRows = 4;
constexpr int64_t kOrderedBandItems = 16;
/// Narrow rows come in taller bands, so that the cache misses of many are under way at once.
constexpr int64_t kOrderedBandVectors = 192;

/// Copies `bytes`, but for the `skipped` runs.
void copyAround(std::byte* to, const std::byte* from, int64_t bytes,
                const std::optional<Layout>& skipped) {
  const size_t last = skipped ? skipped->rank() - 1 : 0;
  const int64_t runs = skipped ? product(IntSpan(skipped->sizes).first(last)) : 0;
  int64_t done = 0;
  for (int64_t run = 0; run < runs; ++run) {
    int64_t start = skipped->offset;
    int64_t rest = run;
    for (size_t d = last; d-- > 0; rest /= skipped->sizes[d]) {
      start += rest % skipped->sizes[d] * skipped->strides[d];
    }
    std::memcpy(to + done, from + done, start - done);
    done = start + skipped->sizes[last];
  }
  std::memcpy(to + done, from + done, bytes - done);
}

}  // namespace

Launch::Launch(KernelCache& cache, LoopNest nest)
    : code_(requestCode(cache, nest.kernel)), arguments_(std::move(nest.arguments)) {
  const Kernel& kernel = nest.kernel;
  const int64_t lanes = lanesOf(kernel);
  Ints steps(arguments_.values.begin(), arguments_.values.begin() + kernel.rank());
  int64_t& along_lanes = steps[(kernel.lanes_are_outer ? kernel.outer_rank : kernel.rank()) - 1];
  along_lanes = ceilDiv(along_lanes, lanes);
  items_ = product(IntSpan(steps).first(kernel.outer_rank));
  const int64_t row_steps = product(IntSpan(steps).subspan(kernel.outer_rank));

  int64_t item_work = 0;
  for (const Instruction& instruction : kernel.code) {
    item_work += costOf(instruction.op) * (instruction.block % 2 == 1 ? row_steps : 1);
  }
  spilled_rows_ = kernel.count(Op::Spill);
  row_bytes_ = row_steps * lanes * kLaneBytes;

  if (kernel.inner_rank > 0) part_extent_ = row_extent_ = arguments_.values[kernel.outer_rank];
  if (kernel.canSplitRows()) {
    const int64_t wanted = kernel.lanes_are_outer
                               ? std::min(row_steps / kBandRows, kMaxTasks)
                               : std::min(item_work / kTaskWork, kMaxTasks / items_);
    const int64_t unit = kernel.inner_rank == 1 && !kernel.lanes_are_outer ? lanes : 1;
    part_extent_ = ceilDiv(row_extent_, std::max<int64_t>(wanted, 1) * unit) * unit;
    parts_ = ceilDiv(row_extent_, part_extent_);
    if (parts_ > 1)
      partial_bytes_ = items_ * parts_ * kernel.count(Op::Reduce) * lanes * kLaneBytes;
  }
  const bool walks_in_order = kernel.lanes_are_outer && kernel.passCount() == 1 &&
                              !kernel.canSplitRows() &&
                              kernel.count(Op::Reduce) + kernel.count(Op::Scan) == 0;
  band_extent_ = walks_in_order ? std::max(kOrderedBandRows, kOrderedBandVectors / along_lanes)
                                : std::max<int64_t>(part_extent_, 1);
  const int64_t most_tasks = walks_in_order
                                 ? items_ / along_lanes * ceilDiv(along_lanes, kOrderedBandItems)
                                 : items_ * parts_;
  tasks_ = std::min({tasksFor(items_ * item_work, kTaskWork), most_tasks, kMaxTasks});
}

size_t Launch::footprint() const {
  return sizeof(Launch) - sizeof(Plan::Step) +
         footprintOf(arguments_.values, arguments_.buffers, arguments_.scalars, arguments_.checks);
}

/// A task is a range of (part, item) pairs, with the items running fastest.
void Launch::runTask(int64_t task, const int64_t* arguments, Slice slice) const {
  const Memory rows =
      spilled_rows_ > 0 ? HostPool::instance().allocate(spilled_rows_ * row_bytes_) : nullptr;
  slice.rows = rows.get();
  const int64_t share = ceilDiv(items_ * parts_, tasks_);
  const int64_t end = std::min((task + 1) * share, items_ * parts_);
  for (int64_t at = task * share; at < end; at += slice.end_item - slice.first_item) {
    slice.part = at / items_;
    slice.first_item = at % items_;
    slice.end_item = std::min(items_, slice.first_item + end - at);
    slice.row_end = slice.part * part_extent_;
    const int64_t part_end = std::min(slice.row_end + part_extent_, row_extent_);
    do {
      slice.row_begin = slice.row_end;
      slice.row_end = std::min(slice.row_begin + band_extent_, part_end);
      code_->as<KernelFunction>()(arguments, &slice);
    } while (slice.row_end < part_end);
  }
}

void Launch::run(Run& run) const {
  const std::span addresses = run.addresses();
  for (const Destination& destination : memory.destinations) {
    if (!run.needsCopy(destination)) continue;
    copyAround(addresses[destination.node], addresses[destination.base], destination.bytes,
               destination.overwritten);
  }
  const Ints arguments = arguments_.bound(addresses, run.trace().scalars);
  std::vector<Fault> faults(arguments_.checks.size());
  const Memory partials =
      partial_bytes_ > 0 ? HostPool::instance().allocate(partial_bytes_) : nullptr;

  Slice slice{.end_item = items_,
              .row_part = parts_ > 1 ? RowPart::Partial : RowPart::Whole,
              .part_count = parts_,
              .partials = partials.get(),
              .row_bytes = row_bytes_,
              .faults = faults.data()};
  parallelFor(run.host().team, tasks_,
              [&](int64_t task) { runTask(task, arguments.data(), slice); });
  if (partials) {
    slice.row_part = RowPart::Combine;
    code_->as<KernelFunction>()(arguments.data(), &slice);
  }

  std::optional<FailedCheck> earliest;
  for (size_t i = 0; i < faults.size(); ++i) {
    if (faults[i].failed != 0 && (!earliest || arguments_.checks[i] < earliest->check)) {
      earliest = {arguments_.checks[i], faults[i].culprit};
    }
  }
  if (earliest) throw FailedCheck(*earliest);
}

}  // namespace weft::cpu
