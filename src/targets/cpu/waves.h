#pragma once

#include "targets/cpu/launch.h"

namespace weft::cpu {

/// One step, or several small kernels that are independent, and so can run side by side.
struct Wave {
  /// Their numbers in the plan.
  std::vector<size_t> steps;
  /// Empty if its step cannot share it.
  std::vector<const Launch*> launches;
  int64_t work = 0;
  int64_t result_bytes = 0;
  /// The least number in this wave and those after it.
  size_t first_pending = 0;
};

/// Puts each small kernel in the earliest recent wave that it can join. Nothing passes a call, a
/// step that may fail, or one that is `pinned`. An optimizer's kernels, for example, each of which
/// has too little work for many threads, become a few waves.
std::vector<Wave> formWaves(const Plan& plan, const std::function<bool(size_t)>& pinned);

}  // namespace weft::cpu
