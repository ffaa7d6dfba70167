#pragma once

#include <cstdint>

#include "ir/dtype.h"

namespace weft {

/// What code outside a target may ask about it.
struct Capabilities {
  /// The host can address its memory, and the host's threads do its work.
  bool shares_host_memory = false;
  /// If not, it has one device, which is number 0.
  bool has_several_devices = false;
  /// A forked child can go on using the devices that its parent has opened.
  bool survives_fork = false;
  /// It plans contractions, attention and sparse products. If not, they are recorded as library
  /// calls, or composed of other operators.
  bool generates_products = false;
  /// With fewer multiplications than this, a library call is quicker.
  int64_t min_generated_products = 0;
  /// The type to which the left factor of a contraction has to be cast, and attention's heads. It
  /// is narrow if the target has instructions for that. Both are of one float type, or bytes.
  DType (*factor_type)(DType left, DType right) = nullptr;
  /// A scatter's colliding writes always land in order, so asking for determinism changes nothing.
  bool scatters_in_order = false;
  /// A few long rows are scanned as well as a library would scan them.
  bool scans_long_rows = false;
  /// It plans loops and branches. If not, each trip is recorded, and the host reads conditions.
  bool runs_control_flow = false;
};

}  // namespace weft
