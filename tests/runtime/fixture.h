#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <numeric>

#include "runtime/memory/host_pool.h"
#include "runtime/runtime.h"
#include "targets/cpu/target.h"
#include "tests/ir/formulas.h"

namespace weft::testing {

/// A runtime with storages that hold floats.
class RuntimeTest : public ::testing::Test {
 protected:
  explicit RuntimeTest(std::unique_ptr<Host> own = std::make_unique<Host>())
      : host(std::move(own)) {}

  Storage& storage(int64_t count) { return *runtime.tracer.create(count * byteSize(DType::F32)); }

  /// Holds 0, 1, 2, ...
  Storage& counting(int64_t count) {
    Storage& made = storage(count);
    Memory memory = HostPool::instance().allocate(made.bytes());
    auto* values = reinterpret_cast<float*>(memory.get());
    std::iota(values, values + count, 0.0F);
    Recording(runtime.tracer)->assign(made, std::move(memory), DType::F32);
    return made;
  }

  /// Records `formula` of a storage that is seen with `sizes`, into `result` or a new storage.
  template <typename Formula>
  Storage& apply(Storage& source, const Ints& sizes, Formula formula, Storage* result = nullptr) {
    const Recording recorder(runtime.tracer);
    const Expr value =
        formula(recorder->read(source, DType::F32, sizes, rowMajorStrides(sizes), 0));
    if (result == nullptr) result = &storage(product(value.sizes()));
    recorder->assign(*result, value);
    return *result;
  }

  /// For a formula. It throws std::out_of_range.
  static void check(Expr failed, Expr culprit) {
    Recorder::current()->setOrigin("a test");
    Recorder::current()->check(failed, culprit.to(DType::I64), {ErrorKind::Index, "", " is bad"});
  }

  std::vector<float> values(Storage& source) {
    std::vector<float> result(source.bytes() / sizeof(float));
    std::memcpy(result.data(), runtime.waiter.fetch(source, FlushCause::Read).get(),
                source.bytes());
    return result;
  }

  std::unique_ptr<Host> host;
  std::unique_ptr<Target> target = cpu::makeTarget(*host);
  Runtime runtime{*host, *target};
};

}  // namespace weft::testing
