#include "runtime/host.h"

#include <atomic>
#include <exception>

namespace weft {

void parallelFor(Host& host, int64_t count, const std::function<void(int64_t)>& task) {
  if (count <= 1) {
    if (count == 1) task(0);
    return;
  }
  std::atomic<int64_t> next = 0;
  std::atomic_flag failed;
  std::exception_ptr error;
  host.runOnTeam([&] {
    try {
      for (int64_t number = next++; number < count; number = next++) task(number);
    } catch (...) {
      if (!failed.test_and_set()) error = std::current_exception();
    }
  });
  if (error) std::rethrow_exception(error);
}

}  // namespace weft
