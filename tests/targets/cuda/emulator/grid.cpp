// The fortified longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "grid.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <bit>
#include <csetjmp>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>
#include <vector>

struct Dimensions {
  unsigned x;
};

// What intrinsics.h and the kernels refer to.
extern "C" {
Dimensions threadIdx, blockIdx, blockDim;
alignas(16) char shared[2 * weft::emulator::kMaxSharedBytes];
}

namespace weft::emulator {
namespace {

constexpr unsigned kWarp = 32;
constexpr size_t kStackBytes = 256 << 10;
constexpr char kPoison = '\xFF';

struct Barrier {
  unsigned arrived = 0;
  unsigned round = 0;
};

struct Warp {
  Barrier barrier;
  /// Two sets, since a thread may start its next shuffle before the others have read this one.
  std::array<std::array<unsigned long long, kWarp>, 2> offers{};
};

struct Thread {
  std::jmp_buf context{};
  bool has_started = false;
  std::unique_ptr<char[]> stack = std::make_unique_for_overwrite<char[]>(kStackBytes);
  const Barrier* barrier = nullptr;
  unsigned round = 0;
  bool is_done = true;

  bool canRun() const { return !is_done && (barrier == nullptr || barrier->round != round); }
};

/// Each thread is a coroutine, which serves one block after another.
class Block {
 public:
  static Block& instance() {
    static auto* block = new Block();
    return *block;
  }

  bool run(void (*run_thread)(const void*), const void* parameter) {
    run_thread_ = run_thread;
    parameter_ = parameter;
    barrier_ = {};
    for (Warp& warp : warps_) warp.barrier = {};
    const std::span threads = std::span(threads_).first(blockDim.x);
    for (Thread& thread : threads) {
      thread.has_started &= thread.is_done;
      thread.barrier = nullptr;
      thread.is_done = false;
    }
    for (bool has_moved = true; has_moved;) {
      has_moved = false;
      // A warp gets as far ahead of the others as it may.
      for (unsigned first = 0; first < blockDim.x; first += kWarp) {
        while (resumeWarp(first)) has_moved = true;
      }
    }
    return std::ranges::all_of(threads, &Thread::is_done);
  }

  void meetBlock() { meet(barrier_, blockDim.x); }
  void meetWarp() { meet(warps_[threadIdx.x / kWarp].barrier, kWarp); }

  unsigned long long shuffle(unsigned long long bits, unsigned lane) {
    Warp& warp = warps_[threadIdx.x / kWarp];
    auto& offers = warp.offers[warp.barrier.round % 2];
    offers[threadIdx.x % kWarp] = bits;
    meetWarp();
    return offers[lane];
  }

  /// Half of the blocks start from their last thread.
  static unsigned threadInTurn(unsigned turn) {
    return blockIdx.x % 2 == 0 ? blockDim.x - 1 - turn : turn;
  }

 private:
  static void serve() {
    Block& block = instance();
    while (true) {
      block.run_thread_(block.parameter_);
      block.threads_[threadIdx.x].is_done = true;
      block.yield();
    }
  }

  /// After its start, a thread is entered and left by jumps: `swapcontext` makes a system call.
  [[gnu::noinline]] void resume(Thread& thread) {
    if (_setjmp(scheduler_) != 0) return;
    if (thread.has_started) _longjmp(thread.context, 1);
    thread.has_started = true;
    ucontext_t start{};
    getcontext(&start);
    // The tops of the stacks are staggered, or they would compete for the same lines of the cache.
    start.uc_stack = {.ss_sp = thread.stack.get(),
                      .ss_size = kStackBytes - (threadIdx.x % 64 * size_t{832})};
    makecontext(&start, serve, 0);
    setcontext(&start);
  }

  bool resumeWarp(unsigned first) {
    bool has_moved = false;
    for (unsigned turn = first; turn < first + kWarp; ++turn) {
      threadIdx.x = threadInTurn(turn);
      if (!threads_[threadIdx.x].canRun()) continue;
      is_inside_ = has_moved = true;
      resume(threads_[threadIdx.x]);
      is_inside_ = false;
    }
    return has_moved;
  }

  [[gnu::noinline]] void yield() {
    if (_setjmp(threads_[threadIdx.x].context) == 0) _longjmp(scheduler_, 1);
  }

  void meet(Barrier& barrier, unsigned count) {
    if (!is_inside_) std::abort();
    Thread& thread = threads_[threadIdx.x];
    thread.barrier = &barrier;
    thread.round = barrier.round;
    if (++barrier.arrived == count) barrier = {0, barrier.round + 1};
    yield();
  }

  std::vector<Thread> threads_{kMaxThreads};
  std::array<Warp, kMaxThreads / kWarp> warps_;
  Barrier barrier_;
  std::jmp_buf scheduler_{};
  bool is_inside_ = false;
  void (*run_thread_)(const void*) = nullptr;
  const void* parameter_ = nullptr;
};

}  // namespace

bool runGrid(const Grid& grid, void (*run_thread)(const void*), const void* parameter) {
  blockDim.x = grid.threads;
  const std::span beyond = std::span(shared).subspan(grid.shared_bytes, kMaxSharedBytes);
  std::ranges::fill(beyond, kPoison);
  for (blockIdx.x = grid.blocks; blockIdx.x-- > 0;) {
    if (grid.shared_bytes > 0) {
      std::fill_n(shared, grid.shared_bytes, kPoison);
      if (grid.threads % kWarp != 0 || !Block::instance().run(run_thread, parameter)) return false;
      continue;
    }
    // Weft's kernels meet only if they have shared memory, and plain calls are much faster.
    for (unsigned turn = 0; turn < grid.threads; ++turn) {
      threadIdx.x = Block::threadInTurn(turn);
      run_thread(parameter);
    }
  }
  return std::ranges::count(beyond, kPoison) == std::ssize(beyond);
}

}  // namespace weft::emulator

extern "C" {

void __syncthreads() { weft::emulator::Block::instance().meetBlock(); }
void __syncwarp() { weft::emulator::Block::instance().meetWarp(); }

unsigned long long weft_shuffle(unsigned long long bits, unsigned lane) {
  return weft::emulator::Block::instance().shuffle(bits, lane);
}

uint16_t __nv_float2half_rn(float value) {
  return std::bit_cast<uint16_t>(static_cast<_Float16>(value));
}
float __nv_half2float(uint16_t bits) { return static_cast<float>(std::bit_cast<_Float16>(bits)); }
}
