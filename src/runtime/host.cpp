#include "runtime/host.h"

#include <exception>

#include <algorithm>
#include <array>

#include "runtime/memory/host_pool.h"

namespace weft {

void Host::setUpExecutorThread(const ThreadSettings& settings, const Affinity& affinity) {
  runOnTeam([&](int /*member*/, int /*size*/) {
    settings.applyFloatMode();
    affinity.apply();
  });
}

bool Host::isOutOfMemory(const std::exception_ptr& error) const {
  try {
    std::rethrow_exception(error);
  } catch (const OutOfMemory&) {
    return true;
  } catch (const std::bad_alloc&) {
    return true;
  } catch (...) {
    return false;
  }
}

void parallelFor(Threads& threads, int64_t count, const std::function<void(int64_t)>& task) {
  if (count <= 1) {
    if (count == 1) task(0);
    return;
  }
  constexpr int kMaxShares = 64;
  struct alignas(64) Share {
    std::atomic<int64_t> claimed = 0;
  };
  std::array<Share, kMaxShares> shares;
  std::atomic_flag failed;
  std::exception_ptr error;
  const bool may_overcommit = Overcommit::isAllowed();
  threads.runOnTeam([&](int worker, int team_size) {
    const Overcommit overcommit(may_overcommit);
    const int share_count = std::min(team_size, kMaxShares);
    try {
      for (int visited = 0; visited < share_count; ++visited) {
        const int share = (worker + visited) % share_count;
        const int64_t begin = count * share / share_count;
        const int64_t end = count * (share + 1) / share_count;
        for (int64_t number = 0; (number = begin + shares[share].claimed++) < end;) task(number);
      }
    } catch (...) {
      if (!failed.test_and_set()) error = std::current_exception();
    }
  });
  if (error) std::rethrow_exception(error);
}

}  // namespace weft
