#include <thread>

#include "runtime/cache/kernel_cache.h"
#include "tests/runtime/fixture.h"

namespace weft::testing {
namespace {

/// More members than a job has shares.
class CrowdHost : public Host {
 public:
  static constexpr int kSize = 70;

  ~CrowdHost() override { team.part(); }
  int threadCount() const override { return kSize; }
  int forkTeam(const Team::Worker& worker) override {
    has_forked = true;
    for (int number = 1; number < kSize; ++number) others_.emplace_back(worker, number, kSize);
    return kSize;
  }
  void joinTeam() override { others_.clear(); }
  bool isGathered() const { return !others_.empty(); }

  bool has_forked = false;

 private:
  std::vector<std::jthread> others_;
};

TEST(Team, EachTaskRunsOnce) {
  CrowdHost host;
  for (const int64_t count : {2, 500, 3, 64, 65, 70, 7, 1000}) {
    std::vector<int> runs(count);
    parallelFor(host.team, count, [&](int64_t task) {
      std::this_thread::yield();
      parallelFor(host.team, 2, [&](int64_t /*half*/) { ++runs[task]; });
    });
    EXPECT_EQ(runs, std::vector(count, 2));
  }
}

// A library that is called inside its parallel region would wait forever at its own barriers.
TEST(Team, ItPartsAfterCompiling) {
  CrowdHost host;
  Metrics metrics;
  KernelCache cache(host, metrics, "", "");
  for (const char* key : {"one", "another"}) {
    cache.request(key, [] {
      return KernelSource{"a kernel", "it is new", [] { return std::string(); },
                          [](const std::string& /*object*/) { return MachineCode(); }};
    });
  }
  cache.fulfilRequests({});
  EXPECT_TRUE(host.has_forked);
  EXPECT_FALSE(host.isGathered());
}

TEST(Team, TheMemberThatStoodDownJoinsOnceTheProgramWaits) {
  CrowdHost host;
  host.team.setHeadStart(true);
  host.team.gather();
  // Until the last member is asleep.
  std::this_thread::sleep_for(std::chrono::milliseconds(50));
  std::atomic<bool> has_joined = false;
  host.team.run(CrowdHost::kSize, [&](int member, int /*size*/) {
    if (member == CrowdHost::kSize - 1) has_joined = true;
    if (member != 0) return;
    ++host.waiting_threads;
    host.team.callLastIfFree();
    for (int i = 0; i < 5000 && !has_joined; ++i)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
  });
  EXPECT_TRUE(has_joined);
}

TEST(Team, ASoloThreadLeavesItAlone) {
  CrowdHost host;
  EXPECT_GT(host.team.tasksFor(80'000), CrowdHost::kSize / 2);
  const Solo solo;
  int runs = 0;
  parallelFor(host.team, 100, [&](int64_t /*task*/) { ++runs; });
  EXPECT_EQ(runs, 100);
  EXPECT_EQ(host.team.tasksFor(100 * kBriefWork), 1);
  EXPECT_FALSE(host.has_forked);
}

TEST(Team, AGuestLeadsOnlyThoseThatAreGathered) {
  CrowdHost host;
  constexpr int64_t kWork = 100 * kBriefWork;
  EXPECT_FALSE(host.team.suitsGuest(kWork));
  {
    const Team::Guest guest(host.team);
    int runs = 0;
    parallelFor(host.team, 100, [&](int64_t /*task*/) { ++runs; });
    EXPECT_EQ(runs, 100);
    EXPECT_FALSE(host.has_forked);
  }
  host.team.gather();
  EXPECT_TRUE(host.team.suitsGuest(kWork));
  EXPECT_FALSE(host.team.suitsGuest(100 * kWork));
}

TEST_F(RuntimeTest, OnlyAPlanWithLittleWorkIsBrief) {
  const auto isBrief = [&](int64_t count) {
    Trace trace;
    const Expr x(trace.graph, trace.graph.add(Op::Input, DType::F32, Ints{count}, {}, Ints{0}));
    const std::array outputs{exp(x).id()};
    KernelCache kernels(*host, runtime.metrics, {}, "");
    return target->plan({trace, outputs, kernels, runtime.metrics, {}})->work.value_or(kBriefWork) <
           kBriefWork;
  };
  EXPECT_TRUE(isBrief(1000));
  EXPECT_FALSE(isBrief(10'000'000));
}

}  // namespace
}  // namespace weft::testing
