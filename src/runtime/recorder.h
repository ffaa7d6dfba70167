#pragma once

#include "ir/expr.h"
#include "runtime/trace.h"

namespace weft {

/// The bytes behind any number of tensors. Reading takes its current value and writing gives it a
/// new one, so aliasing needs no further thought. Its size is fixed.
class Storage {
 public:
  Storage(int64_t bytes, uint32_t id) : bytes_(bytes), id_(id) {}

  int64_t bytes() const { return bytes_; }
  /// Small, and unique among the storages that exist.
  uint32_t id() const { return id_; }
  bool isPending() const { return pending_ != kNoNode; }
  bool hasValue() const { return isPending() || buffer_ != nullptr; }
  /// The value as of the last flush.
  const std::shared_ptr<Buffer>& buffer() const { return buffer_; }

 private:
  friend class Recorder;

  int64_t bytes_;
  uint32_t id_;
  std::shared_ptr<Buffer> buffer_;
  NodeId pending_ = kNoNode;
  /// While pending: its number in the trace.
  uint32_t number_ = 0;
};

/// Builds the current trace. It is not thread-safe; `Runtime` guards it.
class Recorder {
 public:
  Graph& graph() { return trace_.graph; }
  /// What is recorded from now on is `caller`'s.
  void beginTurn(Caller& caller);

  /// A number that is passed to kernels at launch; `bits` is as from `encodeNumber`.
  Expr scalar(DType type, int64_t bits);

  /// The whole of a storage's value. If it is not in the graph yet, it enters as `type`, and with
  /// `sizes` if they cover it.
  Expr contents(Storage& storage, DType type, IntSpan sizes = {});
  Expr read(Storage& storage, DType type, IntSpan sizes, IntSpan strides, int64_t offset);
  /// `value` broadcasts to `sizes`.
  void write(Storage& storage, IntSpan sizes, IntSpan strides, int64_t offset, Expr value);
  /// `value` has as many bytes as the storage.
  void assign(Storage& storage, Expr value);
  void assign(Storage& storage, Memory memory, DType type);
  /// Says that the current value, which is ready, now lives in `memory`.
  static void relocate(Storage& storage, Memory memory);
  /// Must be called before a storage is destroyed.
  void forget(Storage& storage);

  /// Fails the program where `failed` holds. `culprit` is an I64 of the same shape.
  void check(Expr failed, Expr culprit, CheckError error);
  /// The results follow at once, through `result`. A call that cannot fail is dropped if unused.
  NodeId call(std::unique_ptr<LibraryCall> call, NodeSpan arguments, bool may_fail);
  Expr result(NodeId call, DType type, IntSpan sizes, bool preallocated);

  /// Nodes and writes so far.
  size_t length() const { return trace_.graph.size() + trace_.writes.size(); }
  /// Bytes that would be free by now if the trace had run.
  int64_t retainedBytes() const { return retained_bytes_; }
  bool endsWithCall() const;
  /// Whether bad data could make the trace fail.
  bool mayFail() const;

  /// Ends the trace. Each pending storage gets a buffer that task number `ticket` will fill.
  Trace cut(uint64_t ticket);

 private:
  Expr input(const std::shared_ptr<Buffer>& buffer, int64_t bytes, DType type, IntSpan sizes);

  Trace trace_;
  uint64_t trace_number_ = 1;
  /// Null where the storage has been destroyed.
  std::vector<Storage*> written_;
  int64_t retained_bytes_ = 0;
};

}  // namespace weft
