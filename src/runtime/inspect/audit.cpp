#include "runtime/inspect/audit.h"

#include <algorithm>

#include "runtime/run/recovery.h"

namespace weft {
namespace {

/// Indexed by node, and null where there is none.
using Values = std::vector<Memory>;

/// The trace itself fails on its data, which its real run reports.
struct Unauditable {};

struct Finding {
  const Trace::Comparison* comparison;
  std::string text;
};

class Auditor {
 public:
  Auditor(const Trace& trace, Runner& runner)
      : trace_(trace), runner_(runner), makers_(trace.graph.size()) {
    for (const Trace::Output& output : trace.outputs) outputs_.push_back(output.node);
    schedule_ = schedule(trace.graph, outputs_);
    for (const Trace::Comparison& comparison : trace.comparisons) {
      for (const NodeId result : comparison.results) {
        if (result >= comparison.first) makers_[result] = &comparison;
      }
    }
  }

  std::optional<Finding> run() {
    Values values = storedValues();
    std::vector<const Trace::Comparison*> last_readers(values.size());
    for (const Trace::Comparison* comparison : needed_) {
      for (const NodeId operand : comparison->operands) {
        if (operand != kNoNode) last_readers[operand] = comparison;
      }
    }
    for (const Trace::Comparison* comparison : needed_) {
      if (compare(*comparison, values)) {
        if (std::optional<Finding> finding = confirm(*comparison, values)) return finding;
      }
      for (const NodeId operand : comparison->operands) {
        if (operand != kNoNode && last_readers[operand] == comparison) values[operand].reset();
      }
    }
    return std::nullopt;
  }

  /// The first kernel that has a part in an operator, or else in what uses its results.
  std::string kernelOf(const Trace::Comparison& comparison) const {
    const std::vector<std::vector<NodeId>> works = workOfSteps(schedule_);
    const auto distance = [&](const std::vector<NodeId>& work) {
      const auto found = std::ranges::lower_bound(work, comparison.first);
      return found == work.end() ? kNoNode : *found;
    };
    return nameOfWork(trace_.operators, *std::ranges::min_element(works, {}, distance));
  }

 private:
  void compute(NodeSpan nodes, Values& values) {
    std::optional<Values> made = runner_.evaluate(trace_, nodes);
    if (!made) throw Unauditable();
    for (size_t i = 0; i < nodes.size(); ++i) values[nodes[i]] = std::move((*made)[i]);
  }

  /// The results of the operators that kernels store, and what no reference can make. Also finds
  /// the comparisons that lead to those.
  Values storedValues() {
    std::vector<bool> stores(trace_.operators.size() + 1);
    for (const StepMemory& memory : schedule_.memory) {
      for (const Destination& destination : memory.destinations) {
        stores[operatorOf(trace_.operators, schedule_.program.originOf(destination.node))] = true;
      }
    }
    std::vector<bool> is_probed(trace_.graph.size());
    std::vector<bool> is_wanted(trace_.graph.size());
    for (const NodeId output : outputs_) is_probed[output] = true;
    for (size_t i = trace_.comparisons.size(); i-- > 0;) {
      const Trace::Comparison& comparison = trace_.comparisons[i];
      bool is_needed = false;
      for (const NodeId result : comparison.results) {
        if (makers_[result] != &comparison) continue;
        if (stores[operatorOf(trace_.operators, result)]) is_probed[result] = true;
        is_needed |= is_probed[result] || is_wanted[result];
      }
      if (!is_needed) continue;
      needed_.push_back(&comparison);
      for (const NodeId operand : comparison.operands) {
        if (operand != kNoNode)
          (makers_[operand] != nullptr ? is_wanted : is_probed)[operand] = true;
      }
    }
    std::ranges::reverse(needed_);

    std::vector<NodeId> probes;
    for (NodeId id = 0; id < trace_.graph.size(); ++id) {
      if (is_probed[id]) probes.push_back(id);
    }
    Values values(trace_.graph.size());
    compute(probes, values);
    // These come from the very plan that will run.
    compute(outputs_, values);
    return values;
  }

  Values operandsOf(const Trace::Comparison& comparison, Values& values) {
    Values operands;
    for (const NodeId id : comparison.operands) {
      if (id != kNoNode && !values[id]) compute({&id, 1}, values);
      operands.push_back(id == kNoNode ? nullptr : values[id]);
    }
    return operands;
  }

  /// Fills in the results that `values` lacks, and says how the first of the others differs.
  std::optional<std::string> compare(const Trace::Comparison& comparison, Values& values) {
    const Values operands = operandsOf(comparison, values);
    const Values expected = comparison.reference->compute(operands);
    std::optional<std::string> difference;
    for (size_t i = 0; i < expected.size(); ++i) {
      if (!expected[i] || makers_[comparison.results[i]] != &comparison) continue;
      Memory& actual = values[comparison.results[i]];
      if (!actual) actual = expected[i];
      if (!difference && actual != expected[i]) {
        difference = comparison.reference->difference(i, actual, expected[i], operands);
      }
    }
    return difference;
  }

  std::optional<Finding> confirm(const Trace::Comparison& suspect, Values& fused) {
    if (stepwise_.empty()) {
      std::vector<NodeId> all;
      for (const Trace::Comparison* comparison : needed_) {
        all.insert(all.end(), comparison->results.begin(), comparison->results.end());
      }
      stepwise_.resize(trace_.graph.size());
      compute(all, stepwise_);
    }
    for (; confirmed_ < needed_.size() && needed_[confirmed_] <= &suspect; ++confirmed_) {
      if (auto text = compare(*needed_[confirmed_], stepwise_))
        return {{needed_[confirmed_], *text}};
    }
    const Values operands = operandsOf(suspect, stepwise_);
    for (size_t i = 0; i < suspect.results.size(); ++i) {
      const NodeId id = suspect.results[i];
      if (!fused[id]) continue;
      if (auto text = suspect.reference->difference(i, fused[id], stepwise_[id], operands)) {
        return {{&suspect, *text + ", but only when it is fused"}};
      }
    }
    return std::nullopt;
  }

  const Trace& trace_;
  Runner& runner_;
  std::vector<NodeId> outputs_;
  Schedule schedule_;
  /// For each node, the comparison whose operator made it.
  std::vector<const Trace::Comparison*> makers_;
  std::vector<const Trace::Comparison*> needed_;
  /// Every operator's results, once a difference has been seen.
  Values stepwise_;
  size_t confirmed_ = 0;
};

}  // namespace

void audit(Trace& trace, Runner& runner, Host& host) {
  dropFailedWork(trace);
  if (trace.comparisons.empty()) return;
  NodeId blamed = 0;
  std::exception_ptr error;
  try {
    Auditor auditor(trace, runner);
    const std::optional<Finding> finding = auditor.run();
    if (!finding) return;
    blamed = finding->comparison->first;
    throw std::runtime_error("weft's kernel " + auditor.kernelOf(*finding->comparison) +
                             " differs from eager: " + finding->text);
  } catch (const Unauditable&) {
    return;
  } catch (...) {
    error = std::current_exception();
  }
  rewind(trace, blamed, error, host);
}

}  // namespace weft
