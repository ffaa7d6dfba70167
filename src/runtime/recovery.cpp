#include "runtime/recovery.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace weft {
namespace {

Memory zerosIfPossible(int64_t bytes) {
  try {
    return MemoryPool::current().allocateZeros(bytes);
  } catch (const std::exception&) {
    return nullptr;
  }
}

void abandon(const Trace::Output& output, const Caller& writer) {
  const Buffer* previous = output.previous.get();
  output.buffer->memory = previous != nullptr ? previous->memory : zerosIfPossible(output.bytes);
  output.buffer->omission = previous != nullptr && previous->omission.is_blank
                                ? previous->omission
                                : Omission{writer.setback(), previous == nullptr};
}

std::exception_ptr errorOfUsing(const Buffer& buffer, const Caller& user) {
  try {
    buffer.contents();
  } catch (const std::exception&) {
    return std::current_exception();
  }
  return buffer.omission.errorFor(user);
}

Caller& callerOf(const Trace& trace, NodeId id) {
  return *std::prev(std::ranges::upper_bound(trace.turns, id, {}, &Trace::Turn::first))->caller;
}

/// Copies a trace in program order, without the work of the callers that have stopped.
class Sieve {
 public:
  explicit Sieve(Trace& trace) : trace_(trace), copies_(trace.graph.size(), kNoNode) {}

  void stop(const Caller& caller) { stopped_.insert(&caller); }

  void run(NodeId failed = kNoNode, const std::exception_ptr& error = nullptr) {
    std::vector<Trace::Turn> turns;
    auto write = trace_.writes.begin();
    auto recorded = trace_.operators.begin();
    for (uint32_t turn = 0; turn < trace_.turns.size(); ++turn) {
      Caller& caller = *trace_.turns[turn].caller;
      turns.push_back({trace_.turns[turn].caller, graph_.size()});
      const bool is_last = turn + 1 == trace_.turns.size();
      const NodeId end = is_last ? trace_.graph.size() : trace_.turns[turn + 1].first;
      for (NodeId id = trace_.turns[turn].first;; ++id) {
        for (; write != trace_.writes.end() && write->turn == turn && write->time == id; ++write) {
          copyWrite(*write, caller);
        }
        if (id == end) break;
        for (; recorded != trace_.operators.end() && recorded->first == id; ++recorded) {
          recorded->first = graph_.size();
        }
        if (id == failed) fail(caller, error);
        copyNode(id, caller);
      }
    }
    std::erase_if(trace_.outputs, [&](Trace::Output& output) { return !redirect(output); });
    trace_.operators.erase(recorded, trace_.operators.end());
    trace_.comparisons.clear();
    trace_.graph = std::move(graph_);
    trace_.writes = std::move(writes_);
    trace_.turns = std::move(turns);
  }

 private:
  struct History {
    NodeId last_kept = kNoNode;
    /// Who recorded the last write, if that was dropped.
    const Caller* thwarted = nullptr;
  };

  void fail(Caller& caller, std::exception_ptr error) {
    caller.fail(std::move(error));
    stop(caller);
  }

  /// Whether `user` may go on with these values. If one of them is missing, it fails here.
  bool proceeds(Caller& user, NodeSpan values) {
    if (stopped_.contains(&user)) return false;
    for (const NodeId id : values) {
      if (std::exception_ptr error = errorOfValue(id, user)) {
        fail(user, std::move(error));
        return false;
      }
    }
    return true;
  }

  std::exception_ptr errorOfValue(NodeId id, const Caller& user) const {
    if (trace_.graph[id].op == Op::Input) {
      return errorOfUsing(*trace_.inputs[trace_.graph.slot(id)], user);
    }
    return copies_[id] == kNoNode ? callerOf(trace_, id).setback()->error : nullptr;
  }

  /// An Input serves all callers, so it is copied when one of them comes to use it.
  NodeId copyOf(NodeId id) {
    if (copies_[id] != kNoNode) return copies_[id];
    const Graph& old = trace_.graph;
    std::vector<NodeId> operands;
    for (const NodeId operand : old.operands(id)) operands.push_back(copyOf(operand));
    copies_[id] = graph_.add(old[id].op, old[id].type, old.sizes(id), operands, old.attributes(id));
    return copies_[id];
  }

  void copyNode(NodeId id, Caller& caller) {
    if (trace_.graph[id].op != Op::Input && proceeds(caller, trace_.graph.operands(id))) copyOf(id);
  }

  void copyWrite(const Trace::Write& write, Caller& caller) {
    History& history = histories_[write.storage];
    if (proceeds(caller, {&write.node, 1})) {
      history = {.last_kept = copyOf(write.node)};
      writes_.push_back({write.storage, history.last_kept, graph_.size(), write.turn});
    } else {
      history.thwarted = &caller;
    }
  }

  /// Returns whether anything is left that writes to it.
  bool redirect(Trace::Output& output) {
    const History& history = histories_.at(output.storage);
    output.node = history.last_kept;
    if (output.node == kNoNode) {
      abandon(output, *history.thwarted);
    } else if (history.thwarted != nullptr) {
      output.buffer->omission = {history.thwarted->setback()};
    }
    return output.node != kNoNode;
  }

  Trace& trace_;
  std::unordered_set<const Caller*> stopped_;
  Graph graph_;
  /// Each old node's number in `graph_`.
  std::vector<NodeId> copies_;
  std::vector<Trace::Write> writes_;
  /// By storage.
  std::unordered_map<uint32_t, History> histories_;
};

/// Whether anyone who records in the trace might get an error for using the buffer.
bool isSuspect(const Buffer& buffer, const Trace& trace) {
  if (!buffer.memory) return true;
  const auto& [cause, is_blank] = buffer.omission;
  if (!cause || (!is_blank && cause->is_raised)) return false;
  return trace.turns.size() > 1 || trace.turns[0].caller != cause->caller.lock();
}

}  // namespace

void dropDoomedWork(Trace& trace) {
  const auto has_failed = [](const Trace::Turn& turn) { return turn.caller->hasFailed(); };
  if (std::ranges::none_of(trace.turns, has_failed) &&
      std::ranges::none_of(trace.inputs, [&](const auto& in) { return isSuspect(*in, trace); })) {
    return;
  }
  Sieve sieve(trace);
  for (const Trace::Turn& turn : trace.turns) {
    if (has_failed(turn)) sieve.stop(*turn.caller);
  }
  sieve.run();
}

void rewind(Trace& trace, NodeId failed, const std::exception_ptr& error) {
  Sieve(trace).run(failed, error);
}

void abandonUnfinished(Trace& trace, NodeId failed, const std::exception_ptr& error) {
  callerOf(trace, failed).fail(error);
  std::unordered_map<uint32_t, Caller*> writers;
  for (const Trace::Write& write : trace.writes) {
    writers[write.storage] = trace.turns[write.turn].caller.get();
  }
  for (const Trace::Output& output : trace.outputs) {
    if (output.buffer->memory) continue;
    Caller& writer = *writers.at(output.storage);
    if (!writer.hasFailed()) writer.fail(error);
    abandon(output, writer);
  }
}

}  // namespace weft
