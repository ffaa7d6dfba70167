#pragma once

#include "runtime/record/fragment.h"
#include "runtime/record/tracer.h"

namespace weft {

/// All that a caller records between two points, as a CUDA graph holds it. None of it runs then.
/// Each replay reads the storages that it read, as they are by now, and writes those that it wrote
/// and the program still had at the end. It keeps all of them alive.
class StaticGraph : Immovable {
 public:
  /// Begins the capture. Meanwhile, whatever the caller needs a value for throws Uncapturable.
  /// `first` is the next of the random numbers. An export is recorded for `exported_for`.
  StaticGraph(Tracer& tracer, Draws first, const Capabilities* exported_for = nullptr);
  ~StaticGraph();

  bool isCapturing() const { return recorder_.has_value(); }
  /// If this throws, nothing is left to replay.
  void endCapture();

  const Fragment& fragment() const { return *fragment_; }
  void replay(Draws draws);

 private:
  void stopCapturing();

  Tracer& tracer_;
  Draws first_;
  int device_ = currentDevice();
  std::shared_ptr<Caller> caller_ = tracer_.caller().shared_from_this();
  std::optional<Recorder> recorder_;
  std::optional<Fragment> fragment_;
  std::vector<Fragment::Argument> read_;
  std::vector<Storage*> written_;
};

}  // namespace weft
