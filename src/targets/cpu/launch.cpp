#include "targets/cpu/launch.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <utility>

#include "passes/inlining.h"
#include "runtime/memory/scratch.h"
#include "runtime/run/run.h"
#include "support/bytes.h"
#include "targets/cpu/sorted_rows.h"

namespace weft::cpu {
namespace {

/// Of vector instructions.
constexpr int64_t kInstructionsPerMicrosecond = 2400;
/// This many lanes going to or from memory count as one more.
constexpr int64_t kLanesPerTransfer = 4;
/// Of getting a step under way, in nanoseconds.
constexpr int64_t kLaunchWork = 200;
/// A part of a split row.
constexpr int64_t kPartInstructions = 6000;
constexpr int64_t kCopiedBytesPerNanosecond = 16;
constexpr int64_t kWorkOfSkipping = 20;
/// Sorting a row of a scatter, and reading it out of turn, costs as much as this many of its
/// vectors.
constexpr int64_t kCostOfSorting = 3;
/// Enough tasks to keep many cores level, and few enough that claiming them costs nothing.
constexpr int64_t kMaxTasks = 256;
/// A band of this many rows stays in the cache while its columns are walked.
constexpr int64_t kBandRows = 64;
/// A scatter's rows go in order, so each thread takes wide columns through all the bands.
constexpr int64_t kOrderedBandRows = 4;
constexpr int64_t kOrderedBandItems = 16;
/// Narrow rows come in taller bands, so that the cache misses of many are under way at once.
constexpr int64_t kOrderedBandVectors = 192;

/// Copies the bytes of `range`, but for the `skipped` runs.
void copyAround(std::byte* to, const std::byte* from, Interval range,
                const std::optional<Layout>& skipped) {
  const size_t last = skipped ? skipped->rank() - 1 : 0;
  const int64_t runs = skipped ? product(IntSpan(skipped->sizes).first(last)) : 0;
  const auto startOf = [&](int64_t run) {
    int64_t start = skipped->offset;
    for (size_t d = last; d-- > 0; run /= skipped->sizes[d])
      start += run % skipped->sizes[d] * skipped->strides[d];
    return start;
  };
  // The first run that ends within the range, or after it.
  int64_t run = 0;
  for (int64_t end = runs; run < end;) {
    const int64_t middle = (run + end) / 2;
    startOf(middle) + skipped->sizes[last] > range.first ? end = middle : run = middle + 1;
  }
  for (int64_t done = range.first; done < range.end(); ++run) {
    const int64_t stop = run < runs ? std::min(startOf(run), range.end()) : range.end();
    if (stop > done) std::memcpy(to + done, from + done, stop - done);
    done = stop == range.end() ? stop : stop + skipped->sizes[last];
  }
}

void copyBase(Run& run, const Destination& destination) {
  Team& team = run.host().team;
  const std::optional<Layout>& skipped = destination.overwritten;
  const int64_t bytes = destination.bytes - (skipped ? product(skipped->sizes) : 0);
  const int64_t runs = skipped ? product(skipped->sizes) / skipped->sizes.back() : 0;
  const int64_t work = (bytes / kCopiedBytesPerNanosecond) + (runs * kWorkOfSkipping);
  const int64_t tasks = std::min(team.tasksFor(work), kMaxTasks);
  parallelFor(team, tasks, [&](int64_t task) {
    copyAround(run.addresses()[destination.node], run.addresses()[destination.base],
               shareOf(destination.bytes, task, tasks, 64), destination.overwritten);
  });
}

int64_t costOfInstruction(const Kernel& kernel, const Instruction& code,
                          const std::vector<bool>& varying, int64_t lanes) {
  const int64_t cost = costOf(code.op);
  if (code.op != Op::Load && !code.writesMemory()) return cost;
  const Access& access = kernel.accesses[code.address];
  const int32_t stride = kernel.laneLoop() < 0 ? Access::kZero : access.strides[kernel.laneLoop()];
  const bool goes_by_lanes =
      stride >= 0 || (code.isDisplaced() && (varying[code.operands[0]] ||
                                             (stride == Access::kZero && code.writesMemory())));
  if (goes_by_lanes) return cost * lanes / (kernel.isTransposed(code) ? 2 : 1);
  return stride == Access::kZero || access.leader != kNoValue
             ? cost
             : cost + ceilDiv(lanes, kLanesPerTransfer);
}

/// How many rows of one column that cache holds. Rows that lie a large power of two apart fall in
/// few of its sets.
int64_t rowsInFirstCache(const Kernel& kernel, const Arguments& arguments) {
  constexpr int64_t kWays = 8;
  int64_t alignment = kCacheLine;
  for (const Instruction& code : kernel.code) {
    const int32_t stride = code.op == Op::Load ? kernel.accesses[code.address].strides.back() : -1;
    if (stride >= 0)
      alignment =
          std::max(alignment, std::gcd(arguments.values[stride] * byteSize(code.type), kPageBytes));
  }
  return kWays * kPageBytes / alignment;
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

  const std::vector<bool> varying = kernel.varyingValues();
  int64_t item_cost = 0;
  for (const Instruction& instruction : kernel.code) {
    item_cost += costOfInstruction(kernel, instruction, varying, lanes) *
                 (instruction.isInInnerLoop() ? row_steps : 1);
  }
  work = kLaunchWork + (items_ * item_cost * 1000 / kInstructionsPerMicrosecond);
  spilled_rows_ = kernel.count(Op::Spill);
  row_bytes_ = row_steps * lanes * kLaneBytes;

  if (kernel.inner_rank > 0) part_extent_ = row_extent_ = arguments_.values[kernel.outer_rank];
  if (kernel.canSplitRows()) {
    const int64_t wanted = kernel.lanes_are_outer
                               ? std::min(row_steps / kBandRows, kMaxTasks)
                               : std::min(item_cost / kPartInstructions, kMaxTasks / items_);
    const int64_t unit = kernel.inner_rank == 1 && !kernel.lanes_are_outer ? lanes : 1;
    part_extent_ = ceilDiv(row_extent_, std::max<int64_t>(wanted, 1) * unit) * unit;
    parts_ = ceilDiv(row_extent_, part_extent_);
    if (parts_ > 1)
      partial_bytes_ = items_ * parts_ * kernel.count(Op::Reduce) * lanes * kLaneBytes;
  }
  run_items_ = parts_ > 1 && kernel.lanes_are_outer && along_lanes > 1 ? along_lanes : items_;
  const bool walks_in_order = kernel.lanes_are_outer && kernel.passCount() == 1 &&
                              !kernel.canSplitRows() &&
                              kernel.count(Op::Reduce) + kernel.count(Op::Scan) == 0;
  band_extent_ = walks_in_order ? std::max(kOrderedBandRows, kOrderedBandVectors / along_lanes)
                                : std::max<int64_t>(part_extent_, 1);
  if (partial_bytes_ > 0 && kernel.lanes_are_outer && kernel.inner_rank == 1 && along_lanes > 1)
    band_extent_ = std::min(band_extent_, rowsInFirstCache(kernel, arguments_));
  efficient_tasks_ = walks_in_order ? items_ / along_lanes * ceilDiv(along_lanes, kOrderedBandItems)
                                    : items_ * parts_;

  const std::optional<Kernel::RowIndex> index = kernel.rowIndex();
  if (index && row_extent_ >= kManyScatteredRows && std::in_range<int32_t>(row_extent_)) {
    const Access& access = kernel.accesses[kernel.code[index->load].address];
    const int32_t stride = access.strides.back();
    row_index_ = {access.base, stride >= 0 ? arguments_.values[stride] : Access::strideOf(stride),
                  arguments_.values[kernel.accesses[kernel.code[index->last].address].base]};
  }
}

size_t Launch::footprint() const {
  return sizeof(Launch) - sizeof(Plan::Step) +
         footprintOf(arguments_.values, arguments_.buffers, arguments_.scalars, arguments_.checks);
}

bool Launch::canRunBesideOthers() const {
  return arguments_.checks.empty() && efficient_tasks_ == items_ * parts_ && !row_index_ &&
         std::ranges::all_of(memory.destinations,
                             [](const Destination& to) { return to.base == kNoNode; });
}

Launch::Call Launch::callFor(const Run& run, int64_t* arguments) const {
  arguments_.bind(arguments, run.addresses(), run.trace().scalars);
  Memory partials = partial_bytes_ > 0 ? allocateScratch(partial_bytes_) : nullptr;
  const Slice slice{.row_part = parts_ > 1 ? RowPart::Partial : RowPart::Whole,
                    .part_count = parts_,
                    .partials = partials.get(),
                    .row_bytes = row_bytes_};
  return {arguments, slice, std::move(partials)};
}

int64_t Launch::tasksOf(int64_t wanted, const Team& team) const {
  if (wanted <= 1) return 1;
  const int64_t threads = team.threads();
  return std::min({wanted, items_ * parts_, std::max(efficient_tasks_, threads),
                   std::max(kMaxTasks, 4 * threads)});
}

void Launch::runBands(const int64_t* arguments, Slice slice, Interval rows) const {
  slice.row_end = rows.first;
  do {
    slice.row_begin = slice.row_end;
    slice.row_end = std::min(slice.row_begin + band_extent_, rows.end());
    code_->as<KernelFunction>()(arguments, &slice);
    if (slice.row_part == RowPart::Partial) slice.row_part = RowPart::Further;
  } while (slice.row_end < rows.end());
}

/// A task is a range of (run, part, item in the run), with the items running fastest.
void Launch::runTask(const Call& call, int64_t task, int64_t tasks) const {
  const Memory rows = spilled_rows_ > 0 ? allocateScratch(spilled_rows_ * row_bytes_) : nullptr;
  Slice slice = call.slice;
  slice.rows = rows.get();
  const Interval pairs = shareOf(items_ * parts_, task, tasks);
  for (int64_t at = pairs.first; at < pairs.end(); at += slice.end_item - slice.first_item) {
    const int64_t start = at / (run_items_ * parts_) * run_items_;
    slice.part = at / run_items_ % parts_;
    slice.first_item = start + (at % run_items_);
    slice.end_item = std::min(start + run_items_, slice.first_item + pairs.end() - at);
    const int64_t first = slice.part * part_extent_;
    runBands(call.arguments, slice, {first, std::min(part_extent_, row_extent_ - first)});
  }
}

/// A task is a bucket of a scatter's rows, with some of their columns.
void Launch::runSorted(Team& team, const Call& call, int64_t tasks) const {
  const auto buckets = static_cast<int64_t>(
      std::bit_ceil<uint64_t>(std::min(ceilDiv(tasks, efficient_tasks_), row_index_->last + 1)));
  const int64_t strips = std::min(ceilDiv(tasks, buckets), items_);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto* first =
      reinterpret_cast<const int64_t*>(call.arguments[row_index_->address_argument]);
  const SortedRows sorted(team, {first, row_index_->stride, row_extent_, row_index_->last},
                          buckets);
  parallelFor(team, buckets * strips, [&](int64_t task) {
    const Interval items = shareOf(items_, task % strips, strips);
    Slice slice = call.slice;
    slice.first_item = items.first;
    slice.end_item = items.end();
    slice.order = sorted.order();
    runBands(call.arguments, slice, sorted.bucket(task / strips));
  });
}

void Launch::combineParts(const Call& call, Interval items) const {
  Slice slice = call.slice;
  slice.row_part = RowPart::Combine;
  slice.first_item = items.first;
  slice.end_item = items.end();
  code_->as<KernelFunction>()(call.arguments, &slice);
}

void Launch::run(Run& run) const {
  for (const Destination& destination : memory.destinations) {
    if (run.needsCopy(destination)) copyBase(run, destination);
  }
  const Memory arguments =
      allocateScratch(std::ssize(arguments_.values) * int64_t{sizeof(int64_t)});
  Call call = callFor(run, reinterpret_cast<int64_t*>(arguments.get()));
  std::vector<Fault> faults(arguments_.checks.size());
  call.slice.faults = faults.data();

  Team& team = run.host().team;
  const int64_t wanted = team.tasksFor(work.value_or(0));
  const int64_t threads = team.threads();
  if (row_index_ && wanted > 1 && efficient_tasks_ < threads &&
      items_ + kCostOfSorting < items_ * threads) {
    runSorted(team, call, std::min<int64_t>(wanted, 2 * threads));
  } else {
    const int64_t tasks = tasksOf(wanted, team);
    parallelFor(team, tasks, [&](int64_t task) { runTask(call, task, tasks); });
  }
  if (call.partials) {
    const int64_t tasks =
        std::min(team.tasksFor(partial_bytes_ / kCopiedBytesPerNanosecond), items_);
    parallelFor(team, tasks,
                [&](int64_t task) { combineParts(call, shareOf(items_, task, tasks)); });
  }

  std::optional<FailedCheck> earliest;
  for (size_t i = 0; i < faults.size(); ++i) {
    if (faults[i].failed != 0 && (!earliest || arguments_.checks[i] < earliest->check)) {
      earliest = {arguments_.checks[i], faults[i].culprit};
    }
  }
  if (earliest) throw FailedCheck(*earliest);
}

void Launch::runTogether(std::span<const Launch* const> launches, Run& run) {
  Team& team = run.host().team;
  size_t argument_count = 0;
  int64_t all_work = 0;
  for (const Launch* launch : launches) {
    argument_count += launch->arguments_.values.size();
    all_work += launch->work.value_or(0);
  }
  const int64_t wanted =
      std::min(team.tasksFor(all_work), std::max(kMaxTasks, 4 * int64_t{team.threads()}));

  Ints arguments(argument_count);
  std::vector<Call> calls;
  calls.reserve(launches.size());
  // Where each one's tasks start, and then where they all end.
  Ints starts{0};
  int64_t partial_bytes = 0;
  int64_t* room = arguments.data();
  for (const Launch* launch : launches) {
    calls.push_back(launch->callFor(run, room));
    room += launch->arguments_.values.size();
    const int64_t share = ceilDiv(wanted * launch->work.value_or(0), all_work);
    starts.push_back(starts.back() + launch->tasksOf(share, team));
    partial_bytes += launch->partial_bytes_;
  }
  parallelFor(team, starts.back(), [&](int64_t task) {
    const size_t at = std::ranges::upper_bound(starts, task) - starts.begin() - 1;
    launches[at]->runTask(calls[at], task - starts[at], starts[at + 1] - starts[at]);
  });
  const int64_t tasks =
      std::min(team.tasksFor(partial_bytes / kCopiedBytesPerNanosecond), std::ssize(launches) * 8);
  parallelFor(team, tasks, [&](int64_t task) {
    for (size_t at = 0; at < launches.size(); ++at) {
      const Interval items = shareOf(launches[at]->items_, task, tasks);
      if (calls[at].partials && items.count > 0) launches[at]->combineParts(calls[at], items);
    }
  });
}

}  // namespace weft::cpu
