#include <thread>

#include "tests/runtime/fixture.h"

namespace weft::testing {
namespace {

/// A team of real threads, which the sanitizers can follow.
class TeamHost : public Host {
 public:
  static constexpr int kSize = 3;

  int threadCount() const override { return kSize; }
  int forkTeam(const Team::Worker& worker) override {
    for (int number = 1; number < kSize; ++number) others_.emplace_back(worker, number, kSize);
    return kSize;
  }
  void joinTeam() override { others_.clear(); }

 private:
  std::vector<std::jthread> others_;
};

class ThreadsTest : public RuntimeTest {
 protected:
  ThreadsTest() : RuntimeTest(std::make_unique<TeamHost>()) {}

  void increment(Storage& x) {
    apply(x, {x.bytes() / byteSize(DType::F32)}, [](Expr value) { return value + 1; }, &x);
  }

  /// Records a check that fails for a storage of three counting numbers.
  Storage& spoil(Storage& x) {
    return apply(x, {3}, [&](Expr value) {
      check(value > 1, value);
      return value * 2;
    });
  }

  static void onThreads(int count, const std::function<void(int)>& work) {
    std::vector<std::jthread> threads;
    threads.reserve(count);
    for (int number = 0; number < count; ++number) threads.emplace_back(work, number);
  }
};

TEST_F(ThreadsTest, ATeamSharesKernelsAndCompiles) {
  constexpr int64_t kSide = 1000;
  Storage& x = counting(kSide * kSide);
  Storage& largest =
      apply(x, {kSide * kSide}, [](Expr v) { return reduce(Op::Max, v, dimBit(0)); });
  Storage& rows = apply(x, {kSide, kSide}, [](Expr v) { return softmax(v * 0, 1); });
  EXPECT_EQ(values(largest)[0], (kSide * kSide) - 1);
  EXPECT_EQ(values(rows), std::vector(kSide * kSide, 1.0F / kSide));
}

TEST_F(ThreadsTest, ThreadsThatWaitTakeTurnsToLeadTheTeam) {
  constexpr int64_t kCount = 400'000;
  const auto work = [&](int /*number*/) {
    Storage& x = counting(kCount);
    for (int round = 1; round < 30; ++round) {
      increment(x);
      const std::vector<float> seen = values(x);
      ASSERT_EQ(seen.front(), round);
      ASSERT_EQ(seen.back(), kCount - 1 + round);
    }
  };
  // Alone, a thread leads each run but the first, which makes the plan and gathers the team.
  work(0);
  EXPECT_EQ(runtime.metrics[Counter::RunsOnCaller], 28);
  EXPECT_GE(host->team.jobs(), 29);
  onThreads(3, work);
}

TEST_F(ThreadsTest, ReadersSeeWholeValuesWhileOthersUpdateInPlace) {
  Storage& shared = counting(64);
  onThreads(4, [&](int number) {
    for (int round = 0; round < 200; ++round) {
      if (number % 2 == 0) increment(shared);
      const std::vector<float> seen = values(shared);
      ASSERT_EQ(seen.back() - seen.front(), 63);
    }
  });
  EXPECT_EQ(values(shared)[0], 400);
}

TEST_F(ThreadsTest, EachThreadGetsItsOwnFailuresAndNoOthers) {
  onThreads(4, [&](int number) {
    Storage& steps = counting(3);
    for (int round = 0; round < 100; ++round) {
      Storage& batch = counting(3);
      increment(steps);
      if ((round + number) % 4 == 0) {
        runtime.tracer.destroy(&spoil(batch));
        increment(steps);
        ASSERT_THROW(runtime.waiter.synchronize(), std::out_of_range);
      }
      runtime.tracer.destroy(&batch);
      ASSERT_EQ(values(steps)[0], round + 1);
    }
  });
}

TEST_F(ThreadsTest, AValueThatWasNeverMadeFailsTheThreadsThatUseIt) {
  Storage& spoiled = spoil(counting(3));
  const auto use = [&](int /*number*/) {
    Storage& own = counting(3);
    apply(spoiled, {3}, [](Expr value) { return value + 1; }, &own);
    EXPECT_THROW(values(own), std::out_of_range);
    EXPECT_EQ(values(own), (std::vector<float>{0, 1, 2}));
    EXPECT_THROW(values(spoiled), std::out_of_range);
  };
  onThreads(3, use);
  EXPECT_THROW(runtime.waiter.synchronize(), std::out_of_range);
  EXPECT_THROW(values(spoiled), std::out_of_range);
  onThreads(3, [&](int /*number*/) {
    EXPECT_THROW(apply(spoiled, {3}, [](Expr value) { return value + 1; }), std::out_of_range);
  });
}

}  // namespace
}  // namespace weft::testing
