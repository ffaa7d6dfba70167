#include "targets/cpu/tiles/matrix_unit.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>

#include "runtime/memory/scratch.h"
#include "targets/cpu/tiles/multiplier.h"

// GCC's intrinsics do not tell it which memory they touch.
#if defined(__x86_64__)
#define WEFT_AMX(...) asm volatile(__VA_ARGS__ : "memory")
#else
#define WEFT_AMX(...)
#endif

namespace weft::cpu {
namespace {

constexpr int64_t kSide = MatrixUnit::kSide;
constexpr int64_t kRowBytes = kSide * kWordBytes;

/// The first of the registers for each: two by two sums, and two of each factor.
constexpr int kSums = 0;
constexpr int kLeft = 4;
constexpr int kRight = 6;

enum class Factors { Floats, UnsignedBySigned, SignedByUnsigned };

template <int Register>
void load(const std::byte* from, int64_t stride) {
  WEFT_AMX("tileloadd (%0,%1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(Register));
}

/// For what will not be read again while it could stay in the first cache.
template <int Register>
void stream(const std::byte* from, int64_t stride) {
  WEFT_AMX("tileloaddt1 (%0,%1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(Register));
}

template <int Register>
void store(std::byte* to, int64_t stride) {
  WEFT_AMX("tilestored %%tmm%c2, (%0,%1)" : : "r"(to), "r"(stride), "i"(Register));
}

template <Factors Kind, int Row, int Column>
void addProduct() {
#define WEFT_AMX_DOT(name)                                                           \
  WEFT_AMX(name " %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums + (2 * Row) + Column), \
           "i"(kLeft + Row), "i"(kRight + Column))
  if constexpr (Kind == Factors::Floats) WEFT_AMX_DOT("tdpbf16ps");
  if constexpr (Kind == Factors::UnsignedBySigned) WEFT_AMX_DOT("tdpbusd");
  if constexpr (Kind == Factors::SignedByUnsigned) WEFT_AMX_DOT("tdpbsud");
#undef WEFT_AMX_DOT
}

/// Fetches a stretch of memory bit by bit, in the order of `fetchAcrossPages` in a tile.
struct Fetcher {
  const std::byte* next;
  const std::byte* due;
  int64_t step;

  void advance() {
    for (due += step; next < due; next += kFetchedPages * kCacheLine) {
      const auto within = static_cast<int64_t>(reinterpret_cast<uintptr_t>(next) % kPageBytes);
#pragma GCC unroll 4
      for (int64_t page = 0; page < kFetchedPages; ++page)
        __builtin_prefetch(next - within + (within / kFetchedPages) + fetchOffset(page), 0, 2);
    }
  }
};

/// Some rows times some columns, over `rounds` registers' worth of the depth. Strides are in bytes.
struct Patch {
  const std::byte* left;
  int64_t left_stride;
  const std::byte* right;
  int64_t right_stride;
  std::byte* sums;
  int64_t sum_stride;
  int64_t rounds;
  int64_t steps;
  bool accumulates;
};

template <Factors Kind, int Rows, int Columns>
void multiplyPatch(Patch p, Fetcher& fetcher) {
  const auto forSums = [&](auto visit) {
    const auto at = [&]<int Row, int Column>() {
      if constexpr (Row < Rows && Column < Columns) {
        visit.template operator()<kSums + (2 * Row) + Column>(
            p.sums + (Row * kSide * p.sum_stride) + (Column * kRowBytes));
      }
    };
    at.template operator()<0, 0>();
    at.template operator()<0, 1>();
    at.template operator()<1, 0>();
    at.template operator()<1, 1>();
  };
  forSums([&]<int Register>(std::byte* sums) {
    if (p.accumulates) return stream<Register>(sums, p.sum_stride);
    WEFT_AMX("tilezero %%tmm%c0" : : "i"(Register));
  });
  for (int64_t round = 0; round < p.rounds; ++round) {
    stream<kLeft>(p.left, p.left_stride);
    load<kRight>(p.right, p.right_stride);
    addProduct<Kind, 0, 0>();
    if constexpr (Columns > 1) {
      load<kRight + 1>(p.right + kRowBytes, p.right_stride);
      addProduct<Kind, 0, 1>();
    }
    if constexpr (Rows > 1) {
      stream<kLeft + 1>(p.left + (kSide * p.left_stride), p.left_stride);
      addProduct<Kind, 1, 0>();
      if constexpr (Columns > 1) addProduct<Kind, 1, 1>();
    }
    fetcher.advance();
    p.left += p.steps * kWordBytes;
    p.right += p.steps * p.right_stride;
  }
  forSums([&]<int Register>(std::byte* sums) { store<Register>(sums, p.sum_stride); });
}

template <Factors Kind>
auto patchFor(const MatrixUnit::Shape& shape) {
  if (shape.rows > kSide)
    return shape.columns > kSide ? multiplyPatch<Kind, 2, 2> : multiplyPatch<Kind, 2, 1>;
  return shape.columns > kSide ? multiplyPatch<Kind, 1, 2> : multiplyPatch<Kind, 1, 1>;
}

auto patchFor(const Dot& dot, const MatrixUnit::Shape& shape) {
  if (dot.left == DType::BF16) return patchFor<Factors::Floats>(shape);
  return dot.biases_right ? patchFor<Factors::SignedByUnsigned>(shape)
                          : patchFor<Factors::UnsignedBySigned>(shape);
}

bool liesEvenly(const LeftBlock& left, int64_t stride) {
  if (left.step != kWordBytes) return false;
  for (int64_t row = 0; row < left.rows; ++row) {
    for (int64_t run = 0; run < left.runs; ++run) {
      const int64_t offset = (row * stride) + (run * left.run_steps * kWordBytes);
      if (left.startOf(row, run) - left.starts[0] != offset) return false;
    }
  }
  return true;
}

/// Linux saves the registers only for a process that has asked.
bool isAllowed() {
#if defined(__x86_64__)
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  static const bool is_allowed = syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return is_allowed;
#else
  return false;
#endif
}

}  // namespace

bool MatrixUnit::serves(const Dot& dot) {
  return !dot.unit_feature.empty() && Processor::host().has(dot.unit_feature) && isAllowed();
}

MatrixUnit::MatrixUnit(const Dot& dot, const LeftBlock& left)
    : dot_(dot),
      rows_(left.rows),
      steps_(left.runs * left.run_steps),
      left_(left.starts[0]),
      left_stride_(left.starts[1] - left_) {
  if (!liesEvenly(left, left_stride_)) pack(left);
}

MatrixUnit::~MatrixUnit() { WEFT_AMX("tilerelease" : :); }

void MatrixUnit::pack(const LeftBlock& left) {
  // An odd number of cache lines, so that the rows fall into different sets.
  left_stride_ = roundUp(steps_ * kWordBytes, kCacheLine) | kCacheLine;
  packed_ = allocateScratch(rows_ * left_stride_);
  left_ = packed_.get();
  for (int64_t row = 0; row < rows_; ++row) {
    std::byte* to = packed_.get() + (row * left_stride_);
    for (int64_t run = 0; run < left.runs; ++run, to += left.run_steps * kWordBytes) {
      const std::byte* from = left.startOf(row, run);
      if (left.step == kWordBytes) {
        std::memcpy(to, from, left.run_steps * kWordBytes);
        continue;
      }
      for (int64_t step = 0; step < left.run_steps; ++step)
        std::memcpy(to + (step * kWordBytes), from + (step * left.step), kWordBytes);
    }
  }
}

void MatrixUnit::configure(const Shape& shape) {
  if (shape == std::exchange(shape_, shape)) return;
  struct alignas(64) {
    uint8_t palette = 1;
    std::array<uint8_t, 15> reserved{};
    std::array<uint16_t, 16> row_bytes{};
    std::array<uint8_t, 16> rows{};
  } settings;
  const auto set = [&](int number, int64_t rows, int64_t words) {
    if (rows <= 0 || words <= 0) return;
    settings.rows[number] = std::min(rows, kSide);
    settings.row_bytes[number] = std::min(words, kSide) * kWordBytes;
  };
  for (int i = 0; i < 2; ++i) {
    set(kLeft + i, shape.rows - (i * kSide), shape.steps);
    set(kRight + i, shape.steps, shape.columns - (i * kSide));
    for (int j = 0; j < 2; ++j)
      set(kSums + (2 * i) + j, shape.rows - (i * kSide), shape.columns - (j * kSide));
  }
  WEFT_AMX("ldtilecfg %0" : : "m"(settings));
}

void MatrixUnit::multiply(const TileWork& work, int64_t columns, int64_t width,
                          int64_t fetched_bytes) {
  bool accumulates = work.accumulates != 0;
  if (dot_.biases_right && !std::exchange(accumulates, true)) {
    for (int64_t row = 0; row < rows_; ++row) {
      std::fill_n(reinterpret_cast<int32_t*>(work.result + (row * work.result_stride)), columns,
                  work.row_starts[row]);
    }
  }
  constexpr int64_t kPatch = 2 * kSide;
  const int64_t rounds = ceilDiv(steps_, kSide);
  Fetcher fetcher{
      work.prefetch, work.prefetch,
      ceilDiv(fetched_bytes, rounds * ceilDiv(rows_, kPatch) * ceilDiv(columns, kPatch))};
  // Each change of shape takes as long as a few rounds. So rounds are equal where they can be, and
  // the last rows come after all the whole patches.
  const int64_t length = steps_ % rounds == 0 ? steps_ / rounds : kSide;
  const auto cut = [](int64_t count, int64_t unit) {
    return std::array{Interval{0, count / unit * unit},
                      Interval{count / unit * unit, count % unit}};
  };
  for (const Interval depth : cut(steps_, length)) {
    const int64_t steps = std::min(length, depth.count);
    for (const Interval rows : cut(rows_, kPatch)) {
      for (int64_t column = 0; column < columns && steps > 0 && rows.count > 0; column += kPatch) {
        configure({std::min(rows.count, kPatch), std::min(columns - column, kPatch), steps});
        const auto function = patchFor(dot_, shape_);
        for (int64_t row = rows.first; row < rows.end(); row += kPatch) {
          function(
              {left_ + (row * left_stride_) + (depth.first * kWordBytes), left_stride_,
               work.panel + (((depth.first * width) + column) * kWordBytes), width * kWordBytes,
               work.result + (row * work.result_stride) + (column * kWordBytes), work.result_stride,
               depth.count / steps, steps, accumulates || depth.first > 0},
              fetcher);
        }
      }
    }
  }
}

}  // namespace weft::cpu
