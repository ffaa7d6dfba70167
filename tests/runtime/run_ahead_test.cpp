#include "tests/runtime/fixture.h"

namespace weft::testing {
namespace {

/// It can hold the executor up until the program first waits.
class GateHost : public Host {
 public:
  void block(const std::function<void()>& wait) override {
    is_open = true;
    is_open.notify_all();
    wait();
  }

  std::atomic<bool> is_open = false;
};

class RunAheadTest : public RuntimeTest {
 protected:
  RunAheadTest() : RuntimeTest(std::make_unique<GateHost>()) {}

  /// How many flushes the program makes, up to the one at which it has to wait.
  int flushesUntilWait(int64_t elements, int operators) {
    Storage& x = counting(elements);
    runtime.waiter.synchronize();
    std::atomic<bool>& is_open = static_cast<GateHost&>(*host).is_open;
    is_open = false;
    runtime.tracer.submit([&] { is_open.wait(false); });
    int flushes = 0;
    for (; !is_open; ++flushes) {
      for (int i = 0; i < operators; ++i) apply(x, {elements}, [](Expr v) { return v + 1; }, &x);
      runtime.tracer.flush(FlushCause::Sync);
    }
    EXPECT_EQ(values(x)[0], flushes * operators);
    return flushes;
  }
};

TEST_F(RunAheadTest, OnlyShortTracesThatHoldLittleMemoryPileUp) {
  EXPECT_EQ(flushesUntilWait(8, 1), 32);
  EXPECT_EQ(flushesUntilWait(8, 100), 2);
  EXPECT_EQ(flushesUntilWait(int64_t{8} << 20, 1), 4);
}

}  // namespace
}  // namespace weft::testing
