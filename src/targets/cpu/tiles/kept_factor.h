#pragma once

#include "targets/cpu/tiles/origin.h"
#include "targets/cpu/tiles/right_factor.h"

namespace weft::cpu {

/// The packed form of a right factor that has an `Origin`, as it is kept from run to run.
class KeptFactor {
 public:
  KeptFactor(std::shared_ptr<const RightFactor> right, Origin origin, const Graph& graph,
             NodeId call);

  /// See `Routine::claimPackedOperands`.
  bool claim(Run& run) const;
  /// Null if it is not worth keeping, or not yet. The plain operands are then in memory.
  Memory packed(Team& team, const Routine::Bindings& bindings) const;

 private:
  std::string keyIn(const Run& run) const { return right_->key() + origin_.keyIn(run); }

  std::shared_ptr<const RightFactor> right_;
  Origin origin_;
  NodeId call_;
  bool has_codes_;
};

}  // namespace weft::cpu
