#pragma once

#include "torch/lazy/symbolic_call.h"

// A rule records an operator whose arguments have symbols. If it declines, they are waited for.

namespace weft::aten {

struct Rule {
  std::function<void(const c10::OperatorHandle&, Arguments, Results&)> record;
  /// Whether, in `lazy_sizes`, it is wanted for these arguments although they have no symbol.
  bool (*makes_symbol)(Arguments) = nullptr;
};

/// By `shortName`.
using Rules = std::map<std::string, Rule>;

/// These give a `composition` for each operator, as for `OperatorTable::compose`.
void addLazyViews(OperatorTable& table);
void addCountingRules(Rules& rules);

/// Whether each size of the operator's results is a size of an operand, an argument or a constant,
/// whatever the sizes are.
bool copiesSizes(const c10::OperatorHandle& op);
/// The rule for those: it tries the operator on stand-ins, without running it.
void recordByProbing(const c10::OperatorHandle& op, Arguments arguments, Results& results);

}  // namespace weft::aten
