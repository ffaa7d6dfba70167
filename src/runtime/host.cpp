#include "runtime/host.h"

#include <exception>

#include "runtime/memory/host_pool.h"

namespace weft {

void Host::setUpExecutorThread(const ThreadSettings& settings, const Affinity& affinity) {
  team.runOnEach([&](int /*member*/, int /*size*/) {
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

}  // namespace weft
