#pragma once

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
  /// Those of bfloat16 are worth planning too.
  bool generates_bfloat16_products = false;
  /// A scatter's colliding writes always land in order, so asking for determinism changes nothing.
  bool scatters_in_order = false;
  /// A few long rows are scanned as well as a library would scan them.
  bool scans_long_rows = false;
};

}  // namespace weft
