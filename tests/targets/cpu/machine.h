#pragma once

#include <cstring>
#include <span>
#include <vector>

#include "targets/cpu/processor.h"

namespace weft::testing {

/// Runs generated code on memory of its own: in this process, or for an AArch64 on any other
/// processor, under qemu-user.
class TestMachine {
 public:
  explicit TestMachine(const cpu::Processor& processor);

  /// Whether this host can do either.
  static bool canRun(const cpu::Processor& processor);

  /// Returns the address that the code will see.
  template <typename T>
  T* put(std::span<const T> values) {
    return reinterpret_cast<T*>(put(std::as_bytes(values).data(), values.size_bytes()));
  }
  template <typename T>
  std::vector<T> get(const T* address, size_t count) const {
    std::vector<T> values(count);
    std::memcpy(values.data(), &memory_[reinterpret_cast<uintptr_t>(address) - base_],
                count * sizeof(T));
    return values;
  }

  /// Calls the function of an object file.
  void run(const std::string& object, const void* first, const void* second = nullptr);

 private:
  uintptr_t put(const std::byte* data, size_t bytes);
  void emulate(const std::string& object, const void* first, const void* second);

  bool is_native_;
  std::vector<std::byte> memory_;
  uintptr_t base_;
  size_t used_ = 0;
};

}  // namespace weft::testing
