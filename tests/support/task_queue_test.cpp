#include "support/task_queue.h"

#include <gtest/gtest.h>

#include <latch>
#include <vector>

namespace weft::testing {
namespace {

// Each task needs the waiter of the one before it to have woken.
TEST(TaskQueue, EachWaiterWakesAtItsOwnTask) {
  constexpr uint64_t kTasks = 20;
  std::atomic<uint64_t> woken = 0;
  std::latch started(kTasks);
  TaskQueue queue;
  for (uint64_t before = 0; before < kTasks; ++before) {
    queue.submit([&, before] {
      started.wait();
      for (uint64_t seen = woken; seen < before; seen = woken) woken.wait(seen);
    });
  }
  std::vector<std::jthread> waiters;
  for (uint64_t ticket = kTasks; ticket > 0; --ticket) {
    waiters.emplace_back([&, ticket] {
      const auto patience = std::chrono::seconds(30);
      const auto deadline = std::chrono::steady_clock::now() + patience;
      started.count_down();
      EXPECT_TRUE(queue.wait(ticket, patience));
      EXPECT_LT(std::chrono::steady_clock::now(), deadline);
      ++woken;
      woken.notify_all();
    });
  }
}

}  // namespace
}  // namespace weft::testing
