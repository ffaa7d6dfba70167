#include "tests/codegen/kernels.h"

namespace weft::testing {
namespace {

TEST(Kernel, TheKeyHoldsClassesAndNoSizes) {
  const auto rows = [](Expr x) { return softmax(x, 1); };
  EXPECT_EQ(kernelOf({8, 100}, rows).key(), kernelOf({333, 17}, rows).key());
  EXPECT_NE(kernelOf({8, 100}, rows).key(), kernelOf({1, 100}, rows).key());
  EXPECT_NE(kernelOf({8, 100}, rows).key(), kernelOf({100, 3}, rows).key());
}

}  // namespace
}  // namespace weft::testing
