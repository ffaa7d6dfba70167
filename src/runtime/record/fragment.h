#pragma once

#include "runtime/record/recorder.h"

namespace weft {

/// Work that was recorded once, and can be appended to a trace any number of times. There it is
/// fused, planned and checked like any other.
class Fragment {
 public:
  /// Gives a parameter's whole value, with the type and sizes in which it was first read.
  using Arguments = std::function<Expr(size_t parameter, DType type, IntSpan sizes)>;

  /// `parameters` are the buffers that stood in for arguments. Any other input is a constant.
  Fragment(Trace trace, std::span<const std::shared_ptr<Buffer>> parameters, NodeSpan results);

  /// How many random numbers one run takes.
  int64_t drawCount() const { return draw_count_; }
  /// Returns the results.
  std::vector<Expr> replay(Recorder& recorder, const Arguments& arguments, Draws draws) const;

 private:
  static constexpr size_t kConstant = std::numeric_limits<size_t>::max();

  Trace trace_;
  /// For each of the trace's inputs.
  std::vector<size_t> parameters_;
  std::vector<NodeId> results_;
  int64_t draw_count_ = 0;
};

}  // namespace weft
