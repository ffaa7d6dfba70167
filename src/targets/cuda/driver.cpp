#include "targets/cuda/driver.h"

namespace weft::cuda {
namespace {

std::string textOf(const Driver& driver, int result) {
  const char* text = nullptr;
  driver.errorString(result, &text);
  return text != nullptr ? text : "error " + std::to_string(result);
}

}  // namespace

const Driver& driver() {
  static const Driver* started = [] {
    const Driver loaded;
    if (const int result = loaded.init(0); result != 0) {
      throw Unavailable("NVIDIA's driver does not start (" + textOf(loaded, result) + ")");
    }
    return new Driver(loaded);
  }();
  return *started;
}

void expect(int result, const char* action) {
  if (result == 0) return;
  throw std::runtime_error(std::string("weft could not ") + action +
                           ". CUDA error: " + textOf(driver(), result));
}

}  // namespace weft::cuda
