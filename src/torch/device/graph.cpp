#include "torch/device/graph.h"

#if __has_include(<ATen/core/GraphImplInterface.h>)

#include <ATen/autocast_mode.h>
#include <ATen/core/GraphImplInterface.h>

#include <fstream>

#include "ir/printer.h"
#include "runtime/record/static_graph.h"
#include "torch/device/device.h"
#include "torch/device/generator.h"
#include "torch/device/selection.h"

namespace weft::aten {
namespace {

/// A graph holds no memory between its replays, so pools only have names.
class AcceleratorGraph final : public at::GraphImplInterface {
 public:
  explicit AcceleratorGraph(const at::GraphImplArgs& /*arguments*/) {}

  void capture_begin(at::MempoolId_t pool, at::GraphCaptureMode /*mode*/) override {
    static std::atomic<c10::CaptureId_t> last_pool = 0;
    TORCH_CHECK(!graph_, "this graph has been captured already: call reset() first");
    openDevice();
    // A weight's cast would stand in for it at each replay.
    at::autocast::clear_cache();
    graph_.emplace(tracer(), takeDraws(std::nullopt, 0));
    pool_ = pool == at::MempoolId_t() ? at::MempoolId_t(++last_pool, 0) : pool;
  }

  void capture_end() override {
    TORCH_CHECK(graph_ && graph_->isCapturing(), "capture_end() needs capture_begin() first");
    at::autocast::clear_cache();
    try {
      graph_->endCapture();
    } catch (...) {
      graph_.reset();
      throw;
    }
  }

  /// The first replay plans and compiles.
  void instantiate() override { captured("instantiate"); }

  void replay() override {
    StaticGraph& graph = captured("replay");
    const auto span = host().span("replay", "of a graph");
    graph.replay(takeDraws(std::nullopt, graph.fragment().drawCount()));
    waiter().afterOperator();
  }

  void reset() override { graph_.reset(); }

  at::MempoolId_t pool() const override {
    TORCH_CHECK(graph_, "pool() needs a graph that has been captured");
    return pool_;
  }

  /// The graph is always kept.
  void enable_debug_mode() override {}
  void debug_dump(const std::string& path) override {
    const std::string text = toString(captured("debug_dump").fragment().graph());
    TORCH_CHECK(std::ofstream(path) << text << std::flush, "cannot write a graph to ", path);
  }

 private:
  StaticGraph& captured(const char* method) {
    TORCH_CHECK(graph_ && !graph_->isCapturing(), method,
                "() needs a graph that has been captured");
    return *graph_;
  }

  std::optional<StaticGraph> graph_;
  at::MempoolId_t pool_;
};

}  // namespace

void registerGraphs() {
  at::GraphImplRegistry()->Register(
      c10::DeviceTypeName(kDeviceType, /*lower_case=*/false),
      [](at::GraphImplArgs arguments) { return std::make_unique<AcceleratorGraph>(arguments); });
}

}  // namespace weft::aten

#else

void weft::aten::registerGraphs() {}

#endif
