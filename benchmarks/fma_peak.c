/* As many independent multiply-adds as fit the registers, on the widest vectors. */

#if defined(__AVX512F__)
enum { kLanes = 16 };
#elif defined(__AVX__)
enum { kLanes = 8 };
#else
enum { kLanes = 4 };
#endif
#if defined(__aarch64__)
enum { kChains = 24 };
#else
enum { kChains = 12 };
#endif

typedef float Vector __attribute__((vector_size(kLanes * sizeof(float))));

/* Returns the number of floating-point operations. `sink` keeps them from being optimised away. */
double multiply_add(long rounds, float* sink) {
  const Vector factor = (Vector){0} + *sink;
  Vector sums[kChains];
  for (int chain = 0; chain < kChains; ++chain) sums[chain] = factor + (float)chain;
  for (long round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
    for (int chain = 0; chain < kChains; ++chain) sums[chain] = sums[chain] * factor + factor;
  }
  for (int chain = 0; chain < kChains; ++chain) *sink += sums[chain][0];
  return 2.0 * kLanes * kChains * (double)rounds;
}
