#include "tests/runtime/fixture.h"
namespace weft::testing {
namespace {

TEST_F(RuntimeTest, AnInternalErrorSparesTheWorkBeforeIt) {
  Storage& x = counting(3);
  const auto increment = [&] { apply(x, {3}, [](Expr value) { return value + 1; }, &x); };
  for (int i = 0; i < 5; ++i) increment();
  Storage& earlier = apply(x, {3}, [](Expr value) { return value * 2; });
  // The verifier refuses operands of two types.
  Storage& malformed = apply(x, {3}, [](Expr value) { return value.to(DType::F64) + value; });
  increment();
  EXPECT_THROW(runtime.waiter.synchronize(), InternalError);
  EXPECT_EQ(values(x), (std::vector<float>{5, 6, 7}));
  EXPECT_EQ(values(earlier), (std::vector<float>{10, 12, 14}));
  EXPECT_THROW(values(malformed), InternalError);
}

}  // namespace
}  // namespace weft::testing
