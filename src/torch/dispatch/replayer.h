#pragma once

#include <ATen/core/ivalue.h>

#include "support/lru_cache.h"

namespace weft::aten {

/// Runs a function of tensors and numbers without dispatching its operators. The function is
/// recorded on stand-ins once for each *signature*: its numbers, and its tensors' types, sizes,
/// strides and sharing. A function that needs a value cannot be recorded, so no branch is frozen.
///
/// The function must depend on nothing else, and treat host tensors as it would device tensors.
/// Threads may interleave only while it runs.
class Replayer {
 public:
  using Values = std::vector<c10::IValue>;
  using Function = std::function<Values(const Values&)>;

  /// `heeds_offsets` says whether the function can tell where in its storage a tensor starts.
  explicit Replayer(bool heeds_offsets);

  /// If this gives nothing, nothing has happened and the function has to be called.
  std::optional<Values> operator()(const Values& arguments, const Function& function);

  /// Comes after a replay, once its arguments have been let go. It starts the work if there is
  /// enough, or if that updates arguments, as an optimizer's step does.
  void startWork() const;

  struct Recorded;

 private:
  bool heeds_offsets_;
  int misses_ = 0;
  bool writes_arguments_ = false;
  LruCache<const Recorded> recordings_;
};

}  // namespace weft::aten
