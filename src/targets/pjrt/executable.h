#pragma once

#include "runtime/cache/kernel_cache.h"
#include "stablehlo/module.h"
#include "targets/pjrt/array.h"

namespace weft::pjrt {

/// Since the process began.
struct Totals {
  std::atomic<int64_t> donations = 0;
  /// The modules that the plugin could not compile.
  std::atomic<int64_t> refusals = 0;
};

/// A module, compiled for its devices.
class Executable {
 public:
  /// For a trace of `device`. It can be used once the cache has fulfilled its requests.
  static KernelCache::Code request(KernelCache& cache, Client& client, stablehlo::Module module,
                                   int device, Totals& totals);
  static const Executable& in(const KernelCache::Code& code) {
    return *code->as<const Executable*>();
  }

  Executable(Client& client, Handle<PJRT_LoadedExecutable> handle, const stablehlo::Module& module,
             int device);

  const std::vector<Form>& results() const { return results_; }
  /// Returns as soon as the work has been launched. `kept` are the positions of the arguments whose
  /// memory it must not take, although the module says so.
  std::vector<Memory> launch(std::span<const Memory> arguments, IntSpan kept) const;

 private:
  std::vector<std::optional<Sharding>> chosenShardings(const stablehlo::Module& module) const;

  Client& client_;
  Handle<PJRT_LoadedExecutable> handle_;
  std::vector<Form> results_;
};

}  // namespace weft::pjrt
