#pragma once

#include "runtime/run/target.h"

namespace weft {

/// The step for a Loop, a While or a Branch, on a target that shares the host's memory. `target`
/// plans each region once, as a graph of its own, and a trip is one `Run` of that plan.
std::unique_ptr<Plan::Step> planControlFlow(Target& target, const PlanRequest& request,
                                            const Rewritten& program, NodeId id);

}  // namespace weft
