#pragma once

#include "runtime/run/plan.h"
#include "targets/pjrt/executable.h"

namespace weft::pjrt {

/// The forms of a trace's inputs, and which of them die with it.
std::string keyOfInputs(const Trace& trace);
std::unique_ptr<Plan> planFor(const PlanRequest& request, Client& client, Totals& totals);

}  // namespace weft::pjrt
