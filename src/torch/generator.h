#pragma once

#include <ATen/core/Generator.h>

#include <optional>

namespace weft::aten {

/// A stretch of a generator's stream. Draw number i is a hash of `seed` and `offset + i`, so it
/// does not depend on when, where or how often it is computed.
struct Draws {
  uint64_t seed;
  uint64_t offset;
};

at::Generator makeGenerator();
const at::Generator& defaultGenerator();

/// Takes the next `count` draws from `generator`, or from the default one.
Draws takeDraws(const std::optional<at::Generator>& generator, int64_t count);
/// A CPU generator for one library call, seeded by the next draw.
at::Generator hostGenerator(const std::optional<at::Generator>& generator);

}  // namespace weft::aten
