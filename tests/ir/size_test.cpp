#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "ir/condition.h"

namespace weft {
namespace {

Size countUpTo(long double most) { return Size(std::make_shared<Symbol>(Bounds{0, most})); }

TEST(Size, HasANormalForm) {
  const Size u = countUpTo(9);
  const Size v = countUpTo(9);
  EXPECT_EQ((u + v) * (u - v), (u * u) - (v * v));
  EXPECT_EQ(floorDivide((u * v * 6) + (u * 3), u * 3), (v * 2) + 1);
  EXPECT_EQ(modulo((u * 4) - 3, 2), 1);
  EXPECT_EQ(minimum(u, u + v), u);
  EXPECT_THROW(u * std::numeric_limits<int64_t>::max() * 2, std::overflow_error);
}

/// Whatever is claimed before the values are known must hold for all of them.
TEST(Size, AgreesWithArithmetic) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 300; ++trial) {
    const int64_t first = static_cast<int64_t>(random() % 8);
    const int64_t second = static_cast<int64_t>(random() % 8);
    const auto u = std::make_shared<Symbol>(Bounds{0, 7});
    const Valuation valuation = [&](Symbol& symbol) { return &symbol == u.get() ? first : second; };
    std::vector<std::pair<Size, int64_t>> sizes{
        {Size(u), first}, {countUpTo(7), second}, {3, 3}, {-2, -2}};
    for (int step = 0; step < 6; ++step) {
      const auto [a, x] = sizes[random() % sizes.size()];
      const auto [b, y] = sizes[random() % sizes.size()];
      const auto quotient = static_cast<int64_t>(
          std::floor(static_cast<double>(x) / static_cast<double>(y == 0 ? 1 : y)));
      std::vector<std::pair<Size, int64_t>> choices{{a + b, x + y},
                                                    {a - b, x - y},
                                                    {a * b, x * y},
                                                    {minimum(a, b), std::min(x, y)},
                                                    {maximum(a, b), std::max(x, y)}};
      if (y != 0)
        choices.insert(choices.end(),
                       {{floorDivide(a, b), quotient}, {modulo(a, b), x - (quotient * y)}});
      const auto [size, value] = sizes.emplace_back(choices[random() % choices.size()]);
      ASSERT_EQ(size.evaluate(valuation), value) << size.text();
      ASSERT_TRUE(size.bounds().low <= value && value <= size.bounds().high) << size.text();

      const Condition condition =
          random() % 2 == 0 ? Condition::atLeast(size, a) : Condition::equal(size, a);
      const bool truth = condition.evaluate(valuation);
      ASSERT_EQ(condition.known().value_or(truth), truth) << condition.text();
      (truth ? condition : !condition).assume();
    }
  }
}

TEST(Condition, AFailureEndsWhatWasAssumed) {
  const Size u = countUpTo(9);
  Condition::atLeast(u, 4).assume();
  EXPECT_EQ(Condition::equal(u, 2).known(), false);
  Symbol::noteFailure();
  EXPECT_EQ(Condition::equal(u, 2).known(), std::nullopt);
}

}  // namespace
}  // namespace weft
