#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

// The emulated GPUs' memory. Its addresses fault on the host, as a real one's do. So does an access
// to a freed block, or 16 bytes past the end of one. A fresh block holds NaNs.

namespace weft::emulator {

inline constexpr int kGpuCount = 2;
inline constexpr size_t kGpuBytes = size_t{16} << 30U;

/// Null if the GPU is full.
void* allocateBlock(int gpu, size_t bytes);
void freeBlock(void* block);
int64_t reservedBytes(int gpu);

/// Work on the stream that the host does not wait for. It is done as late as it can be: when the
/// host waits, or something else uses a GPU's memory.
void deferWork(std::function<void()> work);
void finishDeferredWork();

/// Negative if it is no GPU's address.
int gpuOfAddress(uint64_t word);
/// Where the emulator itself finds the bytes.
void* hostAddressOf(uint64_t address);

}  // namespace weft::emulator
