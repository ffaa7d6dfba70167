#include "runtime/run/recovery.h"

#include <algorithm>
#include <unordered_map>

#include "ir/subgraph.h"

namespace weft {
namespace {

/// For an output none of whose writes take effect.
void abandon(const Trace::Output& output, const Caller& writer) {
  Buffer& buffer = *output.buffer;
  Buffer* previous = output.previous.get();
  if (previous != nullptr && previous->skipped_write.isLost()) {
    buffer.skipped_write = previous->skipped_write;
    return;
  }
  const bool has_previous = previous != nullptr && previous->forms.exist();
  buffer.skipped_write = {writer.failure(), has_previous ? output.birth : kNever};
  if (has_previous && !buffer.skipped_write.isLost())
    buffer.forms.setPlain(previous->forms.plain());
}

bool isStopped(const Caller& caller, Moment moment) {
  return caller.hasFailed() && moment >= caller.failure()->moment;
}

/// Takes out of a trace the work that the failures of its callers rule out.
class Pruner {
 public:
  /// The units from `first_failed` to `last_failed` are dropped, where their callers have stopped.
  explicit Pruner(Trace& trace, Moment first_failed = kNever, Moment last_failed = kNever)
      : trace_(trace),
        first_failed_(first_failed),
        last_failed_(last_failed),
        kept_(graph_.size()),
        usable_(graph_.size()) {
    for (const Trace::Output& output : trace.outputs) histories_[output.storage].output = &output;
  }

  void run() {
    auto write = trace_.writes.begin();
    for (size_t number = 0; number < trace_.units.size(); ++number) {
      const Trace::Unit& unit = trace_.units[number];
      for (; write != trace_.writes.end() && write->moment < unit.moment; ++write) sift(*write);
      const bool is_last = number + 1 == trace_.units.size();
      sift(number == 0 ? 0 : unit.first, is_last ? graph_.size() : trace_.units[number + 1].first,
           unit);
    }
    for (; write != trace_.writes.end(); ++write) sift(*write);

    for (Trace::Output& output : trace_.outputs) redirect(output);
    std::erase_if(trace_.outputs, [](const Trace::Output& out) { return out.node == kNoNode; });
    trace_.writes = std::move(writes_);
    trace_.adopt(subgraphOf(graph_, kept_));
  }

 private:
  struct History {
    /// Null if the program no longer holds the storage.
    const Trace::Output* output = nullptr;
    NodeId last_kept = kNoNode;
    /// Who recorded the last write, if that was dropped.
    const Caller* skipped_writer = nullptr;
  };

  /// Whether a caller that has stopped goes on with a node. A call that may fail may also be a
  /// collective.
  bool goesOnWith(NodeId id, Moment moment, const Failure& failure) const {
    const Op op = graph_[id].op;
    if (moment >= first_failed_ && moment <= last_failed_) return false;
    if (op == Op::Call) return !graph_.mayFail(id);
    return !has(op, trait::kTrustsData) || moment < failure.unchecked_from;
  }

  /// An operator is kept or dropped whole, since its results do not depend on its checks.
  void sift(NodeId first, NodeId end, const Trace::Unit& unit) {
    if (first == end) return;
    Caller& caller = trace_.callerOf(end - 1);
    bool keeps = true;
    if (isStopped(caller, unit.moment)) {
      for (NodeId id = first; id < end; ++id)
        keeps = keeps && goesOnWith(id, unit.moment, *caller.failure());
    }
    for (NodeId id = first; id < end; ++id) {
      // An Input serves all callers.
      if (graph_[id].op == Op::Input) kept_[id] = true;
      for (const NodeId operand : graph_.operands(id)) {
        if (operand >= first && graph_[operand].op != Op::Input) continue;
        keeps = keeps && mayUse(caller, operand, unit.moment);
      }
    }
    for (NodeId id = first; id < end && keeps; ++id) kept_[id] = usable_[id] = true;
  }

  void sift(const Trace::Write& write) {
    Caller& writer = *trace_.turns[write.turn].caller;
    History& history = histories_[write.storage];
    const bool is_too_late = history.output != nullptr && isStopped(writer, write.moment) &&
                             history.output->birth < writer.failure()->moment;
    if (!is_too_late && mayUse(writer, write.node, write.moment)) {
      history.last_kept = write.node;
      history.skipped_writer = nullptr;
      writes_.push_back(write);
      return;
    }
    history.skipped_writer = &writer;
    // Those who read the storage from now on must not see this value.
    if (isStopped(trace_.callerOf(write.node), trace_.momentOf(write.node))) {
      usable_[write.node] = false;
    }
  }

  /// If the value is missing, `user` fails here, unless it has already.
  bool mayUse(Caller& user, NodeId id, Moment moment) {
    const bool is_input = graph_[id].op == Op::Input;
    if (!is_input && usable_[id]) return true;
    const SkippedWrite skipped_write = is_input
                                           ? trace_.inputs[graph_.slot(id)]->skipped_write
                                           : SkippedWrite{trace_.callerOf(id).failure(), kNever};
    if (skipped_write.isUsable()) return true;
    if (!isStopped(user, moment)) {
      user.fail(skipped_write.takeError(), skipped_write.cause->error_of_loss, moment);
    }
    return false;
  }

  void redirect(Trace::Output& output) {
    const History& history = histories_.at(output.storage);
    output.node = history.last_kept;
    if (history.skipped_writer == nullptr) return;
    output.buffer->skipped_write = {history.skipped_writer->failure(), output.birth};
    if (output.node == kNoNode) {
      abandon(output, *history.skipped_writer);
    } else if (output.buffer->skipped_write.isLost()) {
      output.node = kNoNode;
    }
  }

  Trace& trace_;
  Moment first_failed_;
  Moment last_failed_;
  const Graph& graph_ = trace_.graph;
  /// By node.
  std::vector<bool> kept_;
  std::vector<bool> usable_;
  std::vector<Trace::Write> writes_;
  /// By storage.
  std::unordered_map<uint32_t, History> histories_;
};

}  // namespace

bool hasFailedWork(const Trace& trace) {
  const auto has_failed = [](const Trace::Turn& turn) { return turn.caller->hasFailed(); };
  const auto is_unusable = [](const auto& input) {
    return input && !input->skipped_write.isUsable();
  };
  return std::ranges::any_of(trace.turns, has_failed) ||
         std::ranges::any_of(trace.inputs, is_unusable);
}

void dropFailedWork(Trace& trace) {
  if (hasFailedWork(trace)) Pruner(trace).run();
}

void rewind(Trace& trace, NodeId failed, const std::exception_ptr& error, Host& host,
            bool drops_all) {
  Caller& caller = trace.callerOf(failed);
  const Moment moment = trace.momentOf(failed);
  caller.fail(error, host.errorOfLoss(error), moment);
  // A unit that writes nothing is a check on behalf of later ones.
  if (drops_all || !std::ranges::binary_search(trace.writes, moment, {}, &Trace::Write::moment)) {
    caller.failure()->unchecked_from = std::min(caller.failure()->unchecked_from, moment);
  }
  Pruner(trace, moment, drops_all ? kNever : moment).run();
}

void abandonUnfinished(Trace& trace, NodeId failed, const std::exception_ptr& error, Host& host) {
  const std::exception_ptr error_of_loss = host.errorOfLoss(error);
  trace.callerOf(failed).fail(error, error_of_loss, trace.momentOf(failed));
  std::unordered_map<uint32_t, const Trace::Write*> last_writes;
  for (const Trace::Write& write : trace.writes) last_writes[write.storage] = &write;
  for (const Trace::Output& output : trace.outputs) {
    if (output.buffer->forms.exist()) continue;
    const Trace::Write& write = *last_writes.at(output.storage);
    Caller& writer = *trace.turns[write.turn].caller;
    writer.fail(error, error_of_loss, write.moment);
    abandon(output, writer);
  }
}

}  // namespace weft
