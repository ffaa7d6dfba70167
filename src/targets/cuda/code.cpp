#include "targets/cuda/code.h"

#include "support/debug.h"
#include "targets/cuda/source/nvrtc.h"
#include "targets/cuda/source/prelude.h"
#include "targets/cuda/source/printer.h"

namespace weft::cuda {
namespace {

std::string familyOf(const Gpu& gpu) {
  static const std::string compiler = "cuda " + compilerVersion();
  return compiler + " sm_" + std::to_string(gpu.architecture()) + ' ';
}

auto loaderFor(const Gpu& gpu) {
  return [&gpu](const std::string& object) { return MachineCode{gpu.load(object)}; };
}

}  // namespace

KernelCache::Code requestCode(KernelCache& cache, const Gpu& gpu, const Program& program) {
  return cache.request(familyOf(gpu) + program.key(), [&] {
    const auto make = [&gpu, program] {
      const std::string text = sourceOf(program);
      if (isDebugging(DebugLevel::Code)) debugPrint(toString(program.kernel) + text);
      return compile(text, gpu.architecture());
    };
    return KernelSource{std::string("a kernel") +
                            (program.is_batched ? " over several tensors" : "") +
                            (program.has_wide_indices ? " with 64-bit indices" : ""),
                        program.kernel, make, loaderFor(gpu)};
  });
}

KernelCache::Code requestCopier(KernelCache& cache, const Gpu& gpu) {
  return cache.request(familyOf(gpu) + "copier", [&] {
    const auto make = [&gpu] { return compile(std::string(copySource()), gpu.architecture()); };
    return KernelSource{"a kernel", "it is the first to copy a buffer", make, loaderFor(gpu)};
  });
}

}  // namespace weft::cuda
