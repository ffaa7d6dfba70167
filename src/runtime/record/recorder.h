#pragma once

#include "ir/expr.h"
#include "runtime/record/trace.h"

namespace weft {

class Recorder;

/// Work cannot be captured, because it needs values or reaches beyond its arguments.
class Uncapturable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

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

/// Builds the current trace. It is not thread-safe; `Runtime` guards it.
class Recorder {
 public:
  Graph& graph() { return trace_.graph; }
  const Trace& trace() const { return trace_; }
  /// The one whose storages it may use. It changes only between traces.
  int device() const { return device_; }
  void setDevice(int device) { device_ = device; }
  /// What is recorded from now on is `caller`'s, and a new unit.
  void beginTurn(Caller& caller);
  /// See `Operator`.
  void beginOperator(const char* name);

  /// A number that is passed to kernels at launch; `bits` is as from `encodeNumber`.
  Expr scalar(DType type, int64_t bits);
  /// The offset and the seed of `count` random numbers, as U64 scalars.
  std::pair<Expr, Expr> draws(Draws first, int64_t count);

  /// The whole of a storage's value. If it is not in the graph yet, it enters as `type`, and with
  /// `sizes` if they cover it.
  Expr contents(Storage& storage, DType type, IntSpan sizes = {});
  Expr read(Storage& storage, DType type, IntSpan sizes, IntSpan strides, int64_t offset);
  /// `value` broadcasts to `sizes`.
  void write(Storage& storage, IntSpan sizes, IntSpan strides, int64_t offset, Expr value);
  /// `value` has as many bytes as the storage.
  void assign(Storage& storage, Expr value);
  void assign(Storage& storage, Memory memory, DType type,
              std::unique_ptr<KnownIntegers> known = nullptr);
  /// Says that the current value, which is ready, now lives in `memory`.
  void relocate(Storage& storage, Memory memory);
  /// Must be called before a storage is destroyed.
  void forget(Storage& storage);
  /// Takes over a storage of a recorder that is gone, without its value.
  void adopt(Storage& storage);

  /// Fails the program where `failed` holds. `culprit` is an I64 of the same shape. If the host can
  /// tell, this throws or adds nothing.
  void check(Expr failed, Expr culprit, CheckError error);
  /// The same, but it adds nothing in any case. Returns whether the graph can do without the check.
  bool checkOnHost(Expr failed, Expr culprit, const CheckError& error);
  /// For a node that does its own checking: returns the slot of its error.
  int64_t addError(CheckError error);
  /// The results follow at once, through `result`. A call that cannot fail is dropped if unused.
  NodeId call(std::unique_ptr<LibraryCall> call, NodeSpan arguments, bool may_fail);
  Expr result(NodeId call, DType type, IntSpan sizes, bool preallocated);

  void compareLater(Trace::Comparison comparison) {
    trace_.comparisons.push_back(std::move(comparison));
  }

  /// The values that a flush would store.
  std::vector<NodeId> pendingNodes() const;
  Moment now() const { return now_; }
  /// Nodes and writes so far.
  size_t length() const { return trace_.graph.size() + trace_.writes.size(); }
  /// Bytes that would be free by now if the trace had run.
  int64_t retainedBytes() const { return retained_bytes_; }
  bool endsWithCall() const;
  /// Whether bad data could make the trace fail.
  bool mayFail() const;

  /// Ends the trace. Each pending storage gets a buffer that task number `ticket` will fill.
  Trace cut(uint64_t ticket);
  /// The program has waited for this task. Any thread may say so, at any time.
  void noteFinished(uint64_t ticket);
  /// Null unless a failure that the program has had has left it without a value.
  const Failure* causeOfLoss(const Storage& storage) const;
  /// Up to this task, writes may have been dropped.
  void noteFailure(uint64_t ticket) { doubted_ = ticket; }

 private:
  friend class Fragment;

  static uint64_t newTraceNumber();
  void requireOwn(const Storage& storage) const;
  void beginUnit();
  void noteNewValue(Storage& storage);
  Expr input(const std::shared_ptr<Buffer>& buffer, int64_t bytes, DType type, IntSpan sizes);

  int device_ = 0;
  Trace trace_;
  uint64_t trace_number_ = newTraceNumber();
  /// Null where the storage has been destroyed.
  std::vector<Storage*> written_;
  int64_t retained_bytes_ = 0;
  uint64_t last_version_ = 0;
  Moment now_ = 0;
  uint64_t caller_id_ = 0;
  std::atomic<uint64_t> finished_ = 0;
  uint64_t doubted_ = 0;
};

}  // namespace weft
