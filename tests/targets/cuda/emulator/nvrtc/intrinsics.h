#pragma once

// What NVRTC gives a kernel, for the host's compiler. It includes nothing, to compile quickly.

// NOLINTBEGIN
#define __device__
#define __global__
#define __shared__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition)
#define memcpy __builtin_memcpy

struct Dimensions {
  unsigned x;
};

extern "C" {
extern Dimensions threadIdx, blockIdx, blockDim;
void __syncthreads();
void __syncwarp();
unsigned long long weft_shuffle(unsigned long long bits, unsigned lane);

#define UNARY(name)     \
  float name##f(float); \
  double name(double);
#define BINARY(name)           \
  float name##f(float, float); \
  double name(double, double);
// clang-format off
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(sqrt) UNARY(exp) UNARY(expm1)
UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(atan) UNARY(tanh)
UNARY(erf) BINARY(fmod) BINARY(pow) BINARY(copysign)
    // clang-format on
    float fmaf(float, float, float);
double fma(double, double, double);
}

inline unsigned __umulhi(unsigned x, unsigned y) { return (unsigned long long)x * y >> 32; }

template <typename T>
T __shfl_sync(unsigned, T value, unsigned lane) {
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof(T));
  bits = weft_shuffle(bits, lane % 32);
  memcpy(&value, &bits, sizeof(T));
  return value;
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, unsigned distance) {
  return __shfl_sync(mask, value, threadIdx.x ^ distance);
}

template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance) {
  return __shfl_sync(mask, value, threadIdx.x - (threadIdx.x % 32 >= distance ? distance : 0));
}

// Threads change places only at barriers, so every update is atomic.
template <typename T>
void atomicAdd(T* address, T value) {
  *address += value;
}

template <typename T>
void atomicMax(T* address, T value) {
  if (value > *address) *address = value;
}

template <typename T>
T atomicCAS(T* address, T expected, T value) {
  const T seen = *address;
  if (seen == expected) *address = value;
  return seen;
}

/// The size of a kernel's parameter, and a call with the one at an address.
template <typename Parameter>
constexpr unsigned long sizeOfParameter(void (*)(Parameter)) {
  return sizeof(Parameter);
}

template <typename Parameter>
void callWith(void (*kernel)(const Parameter&), const void* parameter) {
  kernel(*(const Parameter*)parameter);
}
// NOLINTEND
