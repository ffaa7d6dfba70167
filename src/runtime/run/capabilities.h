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
  /// Another compiler is given whole graphs, and each costs a slow compile. Products, convolutions
  /// and sorts are then recorded as they are, and no trace is cut for a head start.
  bool compiles_whole_graphs = false;
  /// It plans a Shard, and shares out among its devices all that is computed from one.
  bool partitions_graphs = false;
};

/// `base`, with all that decides what is recorded set as a compiler of whole graphs wants it.
constexpr Capabilities forWholeGraphs(Capabilities base) {
  base.generates_products = base.scans_long_rows = true;
  base.runs_control_flow = base.compiles_whole_graphs = true;
  base.scatters_in_order = false;
  base.min_generated_products = 0;
  base.factor_type = [](DType left, DType /*right*/) { return left; };
  return base;
}

}  // namespace weft
