#include "support/lru_cache.h"

#include <gtest/gtest.h>

namespace weft::testing {
namespace {

TEST(LruCache, ForgetsTheLeastRecentlyUsed) {
  LruCache<int> cache(2);
  cache.insert("a", std::make_shared<int>(1), 1);
  cache.insert("b", std::make_shared<int>(2), 1);
  cache.find("a");
  cache.insert("c", std::make_shared<int>(3), 1);
  EXPECT_TRUE(cache.find("a") && cache.find("c"));
  EXPECT_FALSE(cache.find("b"));
}

}  // namespace
}  // namespace weft::testing
