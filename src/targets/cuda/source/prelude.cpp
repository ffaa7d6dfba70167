#include "targets/cuda/source/prelude.h"

namespace weft::cuda {

std::string_view prelude() {
  return R"(
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;
// These are only moved and cast.
using f8e4m3 = u8;
using f8e5m2 = u8;
using f16 = u16;
using bf16 = u16;

#define INLINE __device__ __forceinline__
// Unrolling a loop of unknown length would gain little, and double the time to compile.
#define ROLLED _Pragma("unroll 1")
#define EACH_LANE _Pragma("unroll") for (int l = 0; l < V; ++l)

extern __shared__ __align__(16) char shared[];
extern "C" __device__ u16 __nv_float2half_rn(f32);
extern "C" __device__ f32 __nv_half2float(u16);

struct Flag { u64 failed, culprit; };
struct Divisor { i64 count; u32 magic, shift; };
struct Share {
  i64 items, row_steps, parts, part_steps, finished_parts, slot_bits, row_bits, turns;
  char* partials;
  char* rows;
  Flag* faults;
};

template <typename T>
struct alignas(sizeof(T) * V < 16 ? sizeof(T) * V : 16) Vec {
  T lane[V];
  INLINE T& operator[](int l) { return lane[l]; }
};

template <typename To, typename From>
INLINE To asBits(From from) {
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

template <typename T>
INLINE T* at(i64 address) {
  __builtin_assume(__isGlobal((void*)address));
  return (T*)address;
}

template <typename T>
INLINE u32 misalignment(const T* pointer) { return (u32)(u64)pointer % alignof(Vec<T>); }

template <typename T>
INLINE Vec<T>& vectorAt(T* pointer) { return *(Vec<T>*)pointer; }

INLINE int lanesFrom(Index position, i64 extent) {
  const Index left = (Index)extent - position;
  return left < V ? (int)left : V;
}

// Returns `rest` modulo the count, and leaves the quotient.
INLINE Index takeDigit(Index& rest, const Divisor& by) {
  const Index whole = rest;
  rest = sizeof(Index) == 4 ? (Index)((__umulhi((u32)whole, by.magic) + (u32)whole) >> by.shift)
                            : whole / (Index)by.count;
  return whole - rest * (Index)by.count;
}

INLINE f32 widenBFloat16(bf16 x) { return asBits<f32>((u32)x << 16); }
INLINE f32 widenE5M2(u8 x) { return __nv_half2float(x << 8); }
INLINE f32 widenE4M3(u8 x) {
  return 256 * __nv_half2float((x & 0x7F) == 0x7F ? 0x7E00 : (x & 0x80) << 8 | (x & 0x7F) << 7);
}
INLINE bf16 narrowBFloat16(f32 x) {
  const u32 word = asBits<u32>(x);
  return x != x ? 0x7FC0 : (word + 0x7FFF + (word >> 16 & 1)) >> 16;
}

template <typename T> INLINE T larger(T x, T y) { return x < y || y != y ? y : x; }
template <typename T> INLINE T smaller(T x, T y) { return x > y || y != y ? y : x; }

template <typename T> INLINE bool isMinusOne(T x) { return (T)-1 < 0 && x == (T)-1; }
template <typename T> INLINE T quotient(T x, T y) {
  return y == 0 ? x : isMinusOne(y) ? (T)(0 - (u64)x) : (T)(x / y);
}
template <typename T> INLINE T residue(T x, T y) { return y == 0 || isMinusOne(y) ? 0 : x % y; }
template <typename T> INLINE T shiftLeft(T x, T count) {
  return (u64)count < 8 * sizeof(T) ? (T)((u64)x << count) : 0;
}
template <typename T> INLINE T shiftRight(T x, T count) {
  return (u64)count < 8 * sizeof(T) ? (T)(x >> count) : x < 0 ? (T)-1 : 0;
}

// Threefry-2x32 with 20 rounds, as on the CPU.
INLINE u64 randomBits(u64 counter, u64 key) {
  const int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const u32 keys[] = {(u32)key, (u32)(key >> 32), (u32)key ^ (u32)(key >> 32) ^ 0x1BD11BDA};
  u32 x = (u32)counter + keys[0];
  u32 y = (u32)(counter >> 32) + keys[1];
#pragma unroll
  for (int round = 0; round < 20; ++round) {
    x += y;
    y = (y << rotations[round % 8] | y >> (32 - rotations[round % 8])) ^ x;
    if (round % 4 != 3) continue;
    x += keys[(round / 4 + 1) % 3];
    y += keys[(round / 4 + 2) % 3] + (round / 4 + 1);
  }
  return (u64)y << 32 | x;
}

INLINE void raiseFlag(Flag& flag, i64 culprit) {
  flag.failed = 1;
  atomicMax(&flag.culprit, (u64)culprit ^ 1ULL << 63);
}

// An element of under four bytes is swapped along with its neighbours.
template <typename Word, typename T, typename Combine>
INLINE void combineAtomically(T* element, T value, Combine combine) {
  const int offset = (u64)element % sizeof(Word);
  Word* word = (Word*)((char*)element - offset);
  const Word mask = ~(Word)0 >> 8 * (sizeof(Word) - sizeof(T)) << 8 * offset;
  Word seen = *(volatile Word*)word;
  ROLLED for (Word expected = ~seen; expected != seen;) {
    expected = seen;
    const T total = combine(asBits<T>(expected >> 8 * offset), value);
    Word bits = 0;
    memcpy(&bits, &total, sizeof(T));
    seen = atomicCAS(word, expected, (expected & ~mask) | bits << 8 * offset);
  }
}

// A thread's part of the work. The bits of its number from `low_bit` up to `high_bit` are its rank
// among the `width` threads that share its item. Past the last item, it repeats that one to no
// effect, so that it still meets the others at their barriers.
struct Place {
  Index item, part, first, end;
  int rank, width, low_bit, high_bit;
  bool is_live, leads;
};

template <bool kLanesAreOuter>
INLINE Place placeOf(const Share& share, u32 block) {
  const int thread = threadIdx.x, slot_bits = share.slot_bits, row_bits = share.row_bits;
  const u32 parts = share.parts;
  const u32 group = parts == 1 ? block : block / parts;
  Place place;
  place.width = 1 << row_bits;
  place.low_bit = kLanesAreOuter ? slot_bits : 0;
  place.high_bit = place.low_bit + row_bits;
  place.rank = thread >> place.low_bit & (place.width - 1);
  place.item = ((Index)group << slot_bits) +
               (kLanesAreOuter ? thread & ((1 << slot_bits) - 1) : thread >> row_bits);
  place.is_live = place.item < (Index)share.items;
  place.item = smaller(place.item, (Index)share.items - 1);
  place.part = block - group * parts;
  place.first = place.part * (Index)share.part_steps;
  place.end = smaller(place.first + (Index)share.part_steps, (Index)share.row_steps);
  place.leads = place.is_live && place.rank == 0;
  return place;
}

// Gives each thread of an item the total of all their values. The order is fixed.
template <typename T, typename Combine>
INLINE T combineRow(T value, const Place& place, Combine combine) {
  const int low = 1 << place.low_bit, high = 1 << place.high_bit;
  ROLLED for (int distance = low; distance < high && distance < 32; distance *= 2) {
    value = combine(value, (T)__shfl_xor_sync(~0U, value, distance));
  }
  const int spacing = larger(low, 32);
  if (high <= spacing) {
    __syncwarp();
    return value;
  }
  T* values = (T*)shared;
  values[threadIdx.x] = value;
  __syncthreads();
  values += threadIdx.x & ~(high - spacing);
  value = values[0];
  ROLLED for (int other = spacing; other < high; other += spacing) value = combine(value, values[other]);
  __syncthreads();
  return value;
}

// Returns `carry` with the values of all lower ranks, and then adds every rank's to it.
template <typename T, typename Combine>
INLINE T scanRow(T value, T& carry, const Place& place, Combine combine) {
  const int lane = place.rank % 32, in_warp = smaller(place.width, 32);
  ROLLED for (int distance = 1; distance < in_warp; distance *= 2) {
    const T lower = __shfl_up_sync(~0U, value, distance);
    if (lane >= distance) value = combine(lower, value);
  }
  const T lower = __shfl_up_sync(~0U, value, 1);
  T before = carry;
  if (place.width <= 32) {
    carry = combine(carry, (T)__shfl_sync(~0U, value, threadIdx.x % 32 | (in_warp - 1)));
  } else {
    T* values = (T*)shared + (threadIdx.x - place.rank);
    values[place.rank] = value;
    __syncthreads();
    ROLLED for (int last = 31; last < place.width; last += 32) {
      carry = combine(carry, values[last]);
      if (last < place.rank) before = carry;
    }
    __syncthreads();
  }
  return lane == 0 ? before : combine(before, lower);
}

// Where one part of a split row leaves one lane of one reduction.
template <typename T>
INLINE T& partial(const Share& share, const Place& place, int reduction, Index part, int lanes,
                  int l) {
  const i64 row = reduction * larger(share.parts, share.finished_parts) + part;
  return *(T*)(share.partials + ((row * share.items + place.item) * lanes + l) * 8);
}

// A thread takes the same steps in each pass, so what it spills is its own.
template <typename T, int kRows, int kLaneBytes>
INLINE Vec<T>& spilled(const Share& share, u32 block, int row, int turn) {
  const int turns = share.turns, spacing = blockDim.x * V * kLaneBytes;
  char* rows = share.rows == nullptr ? shared + blockDim.x * 8
                                     : share.rows + (i64)block * kRows * turns * spacing;
  return *(Vec<T>*)(rows + (i64)(row * turns + turn) * spacing + threadIdx.x * V * kLaneBytes);
}
)";
}

std::string_view copySource() {
  return R"(
struct alignas(16) Piece { char bytes[16]; };
struct Copy {
  char* to;
  const char* from;
  long long length, start, run, spacing, end;
};

extern "C" __global__ void weft_kernel(const Copy copy) {
  const long long at = ((long long)blockIdx.x * blockDim.x + threadIdx.x) * 16;
  if (at >= copy.start && at < copy.end && (at - copy.start) % copy.spacing + 16 <= copy.run) return;
  if (at + 16 <= copy.length) {
    *(Piece*)(copy.to + at) = *(const Piece*)(copy.from + at);
  } else {
    for (long long each = at; each < copy.length; ++each) copy.to[each] = copy.from[each];
  }
}
)";
}

}  // namespace weft::cuda
