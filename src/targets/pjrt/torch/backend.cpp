#include "targets/pjrt/torch/backend.h"

#include <c10/core/CPUAllocator.h>
#include <dlfcn.h>

#include <sstream>

#include "targets/pjrt/target.h"

namespace weft::pjrt {
namespace {

#ifdef WEFT_HAS_PJRT
/// PYTHONPATH, and those that Weft and PyTorch are installed in. That needs no interpreter.
std::vector<std::filesystem::path> foldersOfPackages() {
  std::vector<std::filesystem::path> folders;
  const char* given = std::getenv("PYTHONPATH");
  std::istringstream list(given == nullptr ? "" : given);
  for (std::string folder; std::getline(list, folder, ':');) folders.emplace_back(folder);
  const auto addAbove = [&](auto* function, const char* way_up) {
    Dl_info library{};
    if (dladdr(reinterpret_cast<void*>(function), &library) == 0) return;
    std::error_code ignored;
    folders.push_back(
        weakly_canonical(std::filesystem::path(library.dli_fname).parent_path() / way_up, ignored));
  };
  addAbove(&makeBackend, "..");
  addAbove(&c10::GetCPUAllocator, "../..");
  return folders;
}

/// Its library is the host's, which works on copies.
class PjrtBackend final : public Backend {
 public:
  PjrtBackend()
      : Backend(makeTarget(foldersOfPackages(), [](const std::string& message) {
          TORCH_CHECK_WITH(OutOfMemoryError, false, message);
        })) {}

  int deviceCount() const override { return plugin().deviceCount(); }
  std::string describeDeviceCount() const override {
    return "the PJRT plugin has " + std::to_string(deviceCount());
  }
  std::optional<std::string> obstacle(int /*device*/) const override { return plugin().obstacle(); }

 private:
  const PluginTarget& plugin() const { return static_cast<const PluginTarget&>(*target); }
};
#else
/// Its target is never opened.
class Missing final : public Target {
 public:
  Missing() : Target({}) {}

  DeviceFacts facts(int /*device*/) const override { return {}; }
  std::unique_ptr<Plan> plan(const PlanRequest& /*request*/) override { return nullptr; }
  std::string fingerprint() const override { return {}; }

 private:
  MemoryPool& openMemory(int /*device*/) override { throw InternalError("there is no plugin"); }
};

class PjrtBackend final : public Backend {
 public:
  PjrtBackend() : Backend(std::make_unique<Missing>()) {}

  std::optional<std::string> obstacle(int /*device*/) const override {
    return "this weft was built without PJRT's header. Install xla-cpu-pjrt, or set the CMake "
           "variable WEFT_PJRT_INCLUDE to the folder of pjrt_c_api.h, and build it again";
  }
};
#endif

}  // namespace

std::unique_ptr<Backend> makeBackend(Host& /*host*/) { return std::make_unique<PjrtBackend>(); }

}  // namespace weft::pjrt
