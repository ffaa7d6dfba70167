#pragma once

namespace weft::aten {

/// Lets a forked child go on using the device. It comes after every other `pthread_atfork` of
/// weft's, so that work is finished before those take their locks.
void prepareForForks();

}  // namespace weft::aten
