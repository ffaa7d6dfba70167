#include "targets/pjrt/target.h"

#include "targets/pjrt/plan.h"

namespace weft::pjrt {
namespace {

class PjrtTarget final : public PluginTarget {
 public:
  PjrtTarget(std::vector<std::filesystem::path> folders,
             std::function<void(const std::string&)> out_of_memory)
      : PluginTarget(forWholeGraphs({.has_several_devices = true, .partitions_graphs = true})),
        folders_(std::move(folders)),
        out_of_memory_(std::move(out_of_memory)) {}

  std::optional<std::string> obstacle() const override {
    return load() == nullptr ? std::optional(obstacle_) : std::nullopt;
  }
  int deviceCount() const override { return load() == nullptr ? 0 : client().deviceCount(); }

  DeviceFacts facts(int device) const override {
    const Plugin& plugin = client().plugin;
    std::string devices;
    for (int number = 0; number < deviceCount(); ++number) {
      devices += (number == 0 ? "weft:" : ", weft:") + std::to_string(number) + " (" +
                 client().device(number).kind + ')';
    }
    return {.name = client().device(device).kind,
            .description = plugin.file().name + " (" + plugin.file().path.string() + ", PJRT " +
                           plugin.version() + "), with " + devices};
  }

  std::map<std::string, int64_t> counts() const override {
    return {{"donations", totals_.donations}, {"refused_modules", totals_.refusals}};
  }

  std::unique_ptr<Plan> plan(const PlanRequest& request) override {
    return planFor(request, client(), totals_);
  }
  std::string planKey(const Trace& trace) const override { return keyOfInputs(trace); }
  /// Keys name the plugin, which is not loaded yet.
  std::string fingerprint() const override { return "pjrt"; }

  // A sharded run is on several devices, so these ask about all.
  bool isIdle(int /*device*/) const override { return client().isIdle(); }
  void wait(int /*device*/, const std::function<void()>& now_and_then) const override {
    client().wait(now_and_then);
  }

 private:
  MemoryPool& openMemory(int device) override { return client().device(device); }

  Client* load() const {
    std::call_once(is_loaded_, [&] {
      try {
        const char* wanted = std::getenv("WEFT_PJRT_PLUGIN");
        client_ = new Client(findPlugin(wanted == nullptr ? "" : wanted, folders_), out_of_memory_);
      } catch (const std::runtime_error& error) {
        obstacle_ = error.what();
      }
    });
    return client_;
  }

  Client& client() const {
    if (load() == nullptr) throw std::runtime_error(obstacle_);
    return *client_;
  }

  std::vector<std::filesystem::path> folders_;
  std::function<void(const std::string&)> out_of_memory_;
  Totals totals_;
  mutable std::once_flag is_loaded_;
  mutable Client* client_ = nullptr;
  mutable std::string obstacle_;
};

}  // namespace

std::unique_ptr<PluginTarget> makeTarget(std::vector<std::filesystem::path> folders,
                                         std::function<void(const std::string&)> out_of_memory) {
  return std::make_unique<PjrtTarget>(std::move(folders), std::move(out_of_memory));
}

}  // namespace weft::pjrt
