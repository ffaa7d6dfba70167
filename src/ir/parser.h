#pragma once

#include "ir/graph.h"

namespace weft {

/// Reads the text form of `printer.h`, and verifies it. Attributes may go on over further lines.
/// Throws std::invalid_argument, with the line on which the faulty node starts and the cause.
Graph parseGraph(std::string_view text);

}  // namespace weft
