#include "targets/cuda/call_graphs.h"

#include <algorithm>
#include <atomic>

#include "targets/cuda/driver.h"

namespace weft::cuda {
namespace {

constexpr size_t kMaxOperands = 4;
/// Copying this much should take a GPU far less time than a library call takes the host.
constexpr int64_t kMaxStagedBytes = int64_t{2} << 20;
/// A capture costs several calls, and these runs show which operands move.
constexpr int64_t kRunsBeforeCapture = 2;
constexpr int64_t kRunsToPayOff = 8;
/// After this many captures in a row that failed or did not pay off, the call is left alone.
constexpr int kMaxFailures = 8;

std::atomic<int64_t> replayed_calls = 0;

/// Not every kind of node may be in a graph within a graph.
bool isPlainWork(void* graph) {
  size_t count = 0;
  if (driver().nodes(graph, nullptr, &count) != 0 || count == 0) return false;
  std::vector<void*> nodes(count);
  return driver().nodes(graph, nodes.data(), &count) == 0 &&
         std::ranges::all_of(nodes, [](void* node) {
           int type = 0;
           return driver().nodeType(node, &type) == 0 && type <= Driver::kFillNode;
         });
}

/// Nothing is computed, so a call that fails here can still be run, and raise its error then.
bool runCaptured(LibraryCall& call, void* stream, std::span<const CallGraphs::Operand> operands) {
  std::vector<Memory> arguments;
  std::vector<Memory> results;
  for (const CallGraphs::Operand& operand : operands)
    (operand.is_result ? results : arguments).emplace_back(Memory(), operand.place);
  try {
    return call.capture(stream, arguments, results);
  } catch (const std::exception&) {
    return false;
  }
}

std::optional<Command> capture(const Gpu& gpu, void* stream, LibraryCall& call,
                               std::span<const CallGraphs::Operand> operands) {
  if (driver().beginCapture(stream, Driver::kRelaxedCapture) != 0) return std::nullopt;
  const bool is_replayable = runCaptured(call, stream, operands);
  void* graph = nullptr;
  if (driver().endCapture(stream, &graph) != 0) return std::nullopt;
  void* instance = nullptr;
  if (!is_replayable || !isPlainWork(graph) || driver().instantiate(&instance, graph, 0) != 0) {
    driver().destroyGraph(graph);
    return std::nullopt;
  }
  const auto destroy = [&gpu, graph](void* made) {
    const Gpu::Current current(gpu);
    driver().destroyInstance(made);
    driver().destroyGraph(graph);
  };
  return Command{.function = {instance, destroy}, .graph = graph};
}

}  // namespace

int64_t CallGraphs::replayCount() { return replayed_calls; }

bool CallGraphs::follow(Entry& entry, std::string signature, std::span<const Operand> operands) {
  bool is_as_before = signature == entry.signature && operands.size() == entry.addresses.size();
  if (!is_as_before) {
    entry.signature = std::move(signature);
    entry.addresses.clear();
    for (const Operand& operand : operands) entry.addresses.push_back(operand.address);
  }
  bool stages_more = false;
  for (size_t i = 0; i < operands.size(); ++i) {
    std::byte*& known = entry.addresses[i];
    if (known == nullptr || known == operands[i].address) continue;
    const bool is_small = operands[i].bytes <= kMaxStagedBytes;
    known = is_small ? nullptr : operands[i].address;
    stages_more |= is_small;
    is_as_before &= is_small;
  }
  if (entry.command && (stages_more || !is_as_before)) {
    entry.command.reset();
    entry.failures = entry.runs >= kRunsToPayOff ? 0 : entry.failures + 1;
  }
  entry.runs = is_as_before ? entry.runs + 1 : 0;
  return entry.runs >= kRunsBeforeCapture;
}

const CallGraphs::Workspace& CallGraphs::workspaceOf(const Gpu& gpu) {
  Workspace& workspace = workspaces_[&gpu];
  if (!workspace.stage) workspace.stage = gpu.allocateUncounted(kMaxOperands * kMaxStagedBytes);
  if (workspace.stream == nullptr)
    expect(driver().createStream(&workspace.stream, Driver::kIndependentStream), "make a stream");
  return workspace;
}

std::optional<Command> CallGraphs::commandFor(Gpu& gpu, std::string key, LibraryCall& call,
                                              std::span<Operand> operands, bool may_capture) {
  std::string signature = call.signature();
  if (signature.empty() || operands.size() > kMaxOperands) return std::nullopt;
  std::shared_ptr<Entry> entry = entries_.find(key);
  if (!entry) {
    entry = std::make_shared<Entry>();
    entries_.insert(std::move(key), entry, 1);
  }
  if (!follow(*entry, std::move(signature), operands) || entry->failures >= kMaxFailures ||
      (!entry->command && !may_capture)) {
    return std::nullopt;
  }
  try {
    const Workspace& workspace = workspaceOf(gpu);
    for (size_t i = 0; i < operands.size(); ++i) {
      if (entry->addresses[i] == nullptr)
        operands[i].place = workspace.stage.get() + (i * kMaxStagedBytes);
    }
    if (!entry->command) entry->command = capture(gpu, workspace.stream, call, operands);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): there is no room for a stage.
  }
  if (entry->command) {
    ++replayed_calls;
  } else {
    ++entry->failures;
  }
  return entry->command;
}

}  // namespace weft::cuda
