#include "targets/cuda/launch.h"

#include <algorithm>
#include <cstring>

#include "targets/cuda/code.h"

namespace weft::cuda {
namespace {

int64_t* put(int64_t* to, const void* from, size_t bytes) {
  std::memcpy(to, from, bytes);
  return to + (bytes / sizeof(int64_t));
}

}  // namespace

Launch::Launch(KernelCache& cache, const Gpu& gpu, Program program, std::vector<Arguments> nests)
    : program_(std::move(program)) {
  if (program_.batchCapacity() < 1) {
    throw std::runtime_error("weft cannot launch a kernel with " +
                             std::to_string(program_.kernel.argument_count) +
                             " arguments: they have to fit in 32 KiB");
  }
  program_.is_batched = nests.size() > 1;
  code_ = requestCode(cache, gpu, program_);
  for (Arguments& arguments : nests) {
    std::vector<Divisor> loops = divisorsOf(program_, arguments.values);
    const std::array geometries{layOut(program_, loops, false), layOut(program_, loops, true)};
    members_.push_back({std::move(arguments), std::move(loops), geometries});
  }
}

Command Launch::commandOf(std::span<const Work> works) const {
  const int64_t capacity = program_.is_batched ? program_.batchCapacity() : 1;
  const int64_t heading = program_.is_batched ? 1 + capacity : 0;
  Command command{.function = code_->function,
                  .blocks = 0,
                  .threads = static_cast<uint32_t>(works[0].geometry.threads),
                  .words = Ints(heading + (capacity * program_.workWords()))};
  if (program_.is_batched) command.words[0] = std::ssize(works);
  int64_t* next = &command.words[heading];
  for (size_t i = 0; i < works.size(); ++i) {
    const auto& [member, geometry, arguments] = works[i];
    if (program_.is_batched) command.words[1 + i] = command.blocks;
    command.blocks += geometry.blocks;
    command.shared_bytes = std::max<int64_t>(command.shared_bytes, geometry.shared_bytes);
    next = put(next, &geometry.share, sizeof(Share));
    next = put(next, member->loops.data(), member->loops.size() * sizeof(Divisor));
    next = put(next, arguments.data(), arguments.size() * sizeof(int64_t));
  }
  return command;
}

void Launch::run(Run& run) const {
  auto& queue = run.stream<Queue>();
  const std::span addresses = run.addresses();
  for (const Destination& destination : memory.destinations) {
    if (run.needsCopy(destination))
      queue.addCopy(addresses[destination.node], addresses[destination.base], destination);
  }
  std::vector<Memory> scratch;
  const auto allocate = [&](int64_t bytes) {
    return bytes == 0
               ? 0
               : reinterpret_cast<int64_t>(scratch.emplace_back(queue.gpu().allocate(bytes)).get());
  };
  std::vector<Work> works;
  std::vector<Work> combinations;
  for (const Member& member : members_) {
    Work& work = works.emplace_back(&member, member.geometries[queue.isDeterministic() ? 1 : 0],
                                    member.arguments.bound(addresses, run.trace().scalars));
    Share& share = work.geometry.share;
    share.partials = allocate(work.geometry.partial_bytes);
    share.rows = allocate(work.geometry.row_bytes);
    share.faults = queue.flagsFor(member.arguments.checks);
    if (share.partials == 0) continue;
    Share& second =
        combinations
            .emplace_back(&member, layOutCombination(program_, work.geometry), work.arguments)
            .geometry.share;
    second.partials = share.partials;
    second.faults = share.faults;
  }
  queue.add(commandOf(works));
  if (!combinations.empty()) queue.add(commandOf(combinations));
}

}  // namespace weft::cuda
