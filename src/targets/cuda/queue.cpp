#include "targets/cuda/queue.h"

#include <utility>

#include "support/bytes.h"
#include "targets/cuda/source/abi.h"
#include "targets/cuda/source/prelude.h"

namespace weft::cuda {
namespace {

/// Fewer launches cost no more than a graph of them does.
constexpr size_t kMinReplayed = 3;
constexpr size_t kMaxGathered = 128;
constexpr int64_t kMaxWithheldBytes = int64_t{256} << 20;
constexpr uint32_t kCopyingThreads = 256;

}  // namespace

Queue::Queue(Gpu& gpu, const Fixtures& fixtures, Graphs& graphs, bool is_deterministic)
    : gpu_(gpu), fixtures_(fixtures), graphs_(graphs), is_deterministic_(is_deterministic) {
  if (fixtures.check_count > 0) {
    flags_ = gpu.allocateZeros(fixtures.check_count * int64_t{sizeof(Flag)});
  }
}

void Queue::add(Command command) {
  if (commands_.empty()) gpu_.withholdBlocks();
  commands_.push_back(std::move(command));
}

void Queue::addCopy(std::byte* to, const std::byte* from, const Destination& destination) {
  int64_t start = 0;
  int64_t run = 0;
  int64_t spacing = 1;
  int64_t end = 0;
  if (const std::optional<Layout>& skipped = destination.overwritten;
      skipped && skipped->rank() <= 2) {
    start = skipped->offset;
    run = skipped->sizes.back();
    spacing = skipped->rank() == 2 ? skipped->strides[0] : run;
    end = start + (product(skipped->sizes) / run * spacing);
  }
  const int64_t blocks =
      ceilDiv(destination.bytes, int64_t{kCopyingThreads} * kCopiedBytesPerThread);
  add({.function = fixtures_.copier->function,
       .blocks = static_cast<uint32_t>(blocks),
       .threads = kCopyingThreads,
       .words = {reinterpret_cast<int64_t>(to), reinterpret_cast<int64_t>(from), destination.bytes,
                 start, run, spacing, end}});
}

std::string Queue::keyOf(size_t part) const {
  std::string key;
  appendToKey(key, std::array{fixtures_.serial, part});
  return key;
}

bool Queue::addCall(NodeId node, LibraryCall& call, std::span<CallGraphs::Operand> operands,
                    bool may_capture) {
  std::optional<Command> command =
      fixtures_.copier ? graphs_.calls.commandFor(gpu_, keyOf(node), call, operands, may_capture)
                       : std::nullopt;
  if (!command) return false;
  for (const auto& [address, bytes, is_result, place] : operands) {
    if (place != address && !is_result) addCopy(place, address, {.bytes = bytes});
  }
  add(std::move(*command));
  for (const auto& [address, bytes, is_result, place] : operands) {
    if (place != address && is_result) addCopy(address, place, {.bytes = bytes});
  }
  return true;
}

int64_t Queue::flagsFor(NodeSpan checks) {
  if (checks.empty()) return 0;
  const std::byte* first = flags_.get() + (checks_.size() * sizeof(Flag));
  checks_.insert(checks_.end(), checks.begin(), checks.end());
  return reinterpret_cast<int64_t>(first);
}

bool Queue::isFull() {
  return commands_.size() >= kMaxGathered || gpu_.withheldBytes() > kMaxWithheldBytes;
}

void Queue::submit() {
  if (commands_.empty()) return;
  std::vector<Command> commands = std::exchange(commands_, {});
  if (commands.size() < kMinReplayed) {
    for (const Command& command : commands) gpu_.launch(command);
  } else {
    std::string key = keyOf(stretches_++);
    std::shared_ptr<LaunchGraph> replay = graphs_.stretches.find(key);
    if (!replay) {
      replay = std::make_shared<LaunchGraph>(gpu_);
      graphs_.stretches.insert(std::move(key), replay, commands.size());
    }
    replay->run(std::move(commands));
  }
  gpu_.releaseBlocks();
}

void Queue::verifyChecks() {
  std::vector<Flag> flags(checks_.size());
  gpu_.download(flags.data(), flags_.get(), std::ssize(flags) * int64_t{sizeof(Flag)});
  std::optional<FailedCheck> earliest;
  for (size_t i = std::exchange(passed_checks_, checks_.size()); i < flags.size(); ++i) {
    if (flags[i].failed != 0 && (!earliest || checks_[i] < earliest->check)) {
      earliest = {checks_[i], static_cast<int64_t>(flags[i].culprit ^ (uint64_t{1} << 63U))};
    }
  }
  if (earliest) throw FailedCheck(*earliest);
}

}  // namespace weft::cuda
