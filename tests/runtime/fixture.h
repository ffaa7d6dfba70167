#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <numeric>

#include "runtime/runtime.h"
#include "tests/ir/formulas.h"

namespace weft::testing {

/// A runtime with storages that hold floats.
class RuntimeTest : public ::testing::Test {
 protected:
  explicit RuntimeTest(std::unique_ptr<Host> own = std::make_unique<Host>())
      : host(std::move(own)) {}

  Storage& storage(int64_t count) { return *runtime.create(count * byteSize(DType::F32)); }

  /// Holds 0, 1, 2, ...
  Storage& counting(int64_t count) {
    Storage& made = storage(count);
    Memory memory = MemoryPool::current().allocate(made.bytes());
    auto* values = reinterpret_cast<float*>(memory.get());
    std::iota(values, values + count, 0.0F);
    Runtime::Recording(runtime)->assign(made, std::move(memory), DType::F32);
    return made;
  }

  /// Records `formula` of a storage that is seen with `sizes`, into `target` or a new storage.
  template <typename Formula>
  Storage& apply(Storage& source, const Ints& sizes, Formula formula, Storage* target = nullptr) {
    const Runtime::Recording recorder(runtime);
    const Expr value =
        formula(recorder->read(source, DType::F32, sizes, rowMajorStrides(sizes), 0));
    if (target == nullptr) target = &storage(product(value.sizes()));
    recorder->assign(*target, value);
    return *target;
  }

  std::vector<float> values(Storage& source) {
    std::vector<float> result(source.bytes() / sizeof(float));
    std::memcpy(result.data(), runtime.fetch(source, FlushCause::Read).get(), source.bytes());
    return result;
  }

  std::unique_ptr<Host> host;
  Runtime runtime{*host};
};

}  // namespace weft::testing
