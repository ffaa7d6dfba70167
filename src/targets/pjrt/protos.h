#pragma once

#include <string>

#include "support/ints.h"

// The two of XLA's protocol buffers that PJRT's interface leaves to its callers.

namespace weft::pjrt {

/// A CompileOptionsProto, for a module with one partition for each of the devices with these ids.
std::string compileOptions(IntSpan device_ids, bool is_partitioned);

/// For each partition, which part of each dimension it has. Empty if all have the whole.
using Parts = std::vector<Ints>;

/// For each result of a partitioned HloModuleProto.
std::vector<Parts> partsOfResults(std::string_view module, bool has_config);

}  // namespace weft::pjrt
