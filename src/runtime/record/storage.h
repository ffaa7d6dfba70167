#pragma once

#include <optional>

#include "runtime/record/trace.h"

namespace weft {

class Recorder;

/// The bytes behind any number of tensors. Reading takes its current value and writing gives it a
/// new one, so aliasing needs no further thought. Its size is fixed.
class Storage {
 public:
  Storage(int64_t bytes, uint32_t id, int device, Recorder& home)
      : bytes_(bytes), id_(id), device_(device), home_(&home) {}

  int64_t bytes() const { return bytes_; }
  /// Small, and unique among the storages that exist.
  uint32_t id() const { return id_; }
  int device() const { return device_; }
  bool isPending() const { return pending_ != kNoNode; }
  bool hasValue() const { return isPending() || buffer_ != nullptr; }
  /// In the trace of its home, if it is pending.
  NodeId pendingNode() const { return pending_; }
  /// Changes with its value, and is unique to that. It is 0 while there is none.
  uint64_t version() const { return version_; }
  /// The one recorder that may use it.
  Recorder& home() const { return *home_; }
  /// The value as of the last flush.
  const std::shared_ptr<Buffer>& buffer() const { return buffer_; }
  /// Until it is written to, it reads as NaN of this type, or as its largest integer.
  void setFiller(DType type) { filler_ = type; }
  /// Whether the caller that failed made it later than that.
  bool followsFailure(const Failure& failure) const {
    return hasValue() && maker_ == failure.caller_id && birth_ >= failure.moment;
  }
  bool awaitsFiller() const { return filler_ && !hasValue(); }

  /// How often `Tracer::destroy` has to be called for it to go. The tracer's lock guards this.
  int holders = 1;

 private:
  friend class Recorder;

  int64_t bytes_;
  uint32_t id_;
  int device_;
  Recorder* home_;
  std::shared_ptr<Buffer> buffer_;
  NodeId pending_ = kNoNode;
  /// While pending: its number in the trace.
  uint32_t number_ = 0;
  uint64_t version_ = 0;
  /// When it first had a value.
  Moment birth_ = 0;
  /// The id of the caller that gave it that.
  uint64_t maker_ = 0;
  std::optional<DType> filler_;
};

}  // namespace weft
