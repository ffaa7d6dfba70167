#pragma once

#include <cstddef>
#include <cstdint>

// The emulated GPU's memory. Its addresses fault on the host, as a real one's do. So does an access
// to a freed block, or 16 bytes past the end of one. A fresh block holds NaNs.

namespace weft::emulator {

/// Null past the limit of 16 GiB.
void* allocateBlock(size_t bytes);
void freeBlock(void* block);
int64_t reservedBytes();

bool isGpuAddress(uint64_t word);
/// Where the emulator itself finds the bytes.
void* hostAddressOf(uint64_t address);

}  // namespace weft::emulator
