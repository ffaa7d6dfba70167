#pragma once

namespace weft::aten {

/// These nest, and hold for the calling thread. From the first use on, every operator is looked at
/// for symbols before it reaches a kernel; so programs that use none pay nothing.
void enterLazySizes();
void leaveLazySizes();

}  // namespace weft::aten
