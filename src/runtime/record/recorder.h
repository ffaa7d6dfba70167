#pragma once

#include <unordered_map>

#include "ir/expr.h"
#include "runtime/host.h"
#include "runtime/record/storage.h"
#include "runtime/run/capabilities.h"

namespace weft {

struct Visibility;

/// Work cannot be captured, because it needs values or reaches beyond its arguments.
class Uncapturable : public std::runtime_error {
 public:
  /// `reason` may also be the message of an earlier one.
  explicit Uncapturable(const std::string& reason)
      : std::runtime_error(reason.starts_with(kLead) ? reason : std::string(kLead) + reason) {}

  const char* reason() const { return what() + kLead.size(); }

 private:
  static constexpr std::string_view kLead = "weft cannot capture this work: ";
};

/// Builds the current trace. It is not thread-safe; `Tracer` guards it.
class Recorder {
 public:
  /// `finished` is the latest task that the program has waited for.
  Recorder(const Host& host, const Capabilities& capabilities,
           const std::atomic<uint64_t>& finished)
      : host_(host), capabilities_(capabilities), finished_(finished) {}

  /// The one that the calling thread is recording or capturing with, if any.
  static Recorder*& current();

  /// Whether its trace never runs: see `Capture`.
  bool is_capture = false;
  /// Whether such a one may use others' storages: see `StaticGraph`. It knows nothing of their
  /// values. One that it writes to becomes its own.
  bool borrows = false;
  /// Of a capture: the storages that have been its own. Some ids may have passed to others.
  std::vector<uint32_t> owned_ids;
  /// Of a capture: for some of others' storages, one of its own that is read instead.
  std::unordered_map<const Storage*, Storage*> substitutes;
  /// Whether its graph has to stand alone. It then refuses library calls, random numbers, and
  /// writes to others' storages.
  bool is_export = false;
  /// A storage that it has read, which has gained a holder, and what stood in for its value.
  struct Borrowed {
    Storage* storage;
    std::shared_ptr<Buffer> stand_in;
  };

  Graph& graph() { return trace_.graph; }
  const Trace& trace() const { return trace_; }
  const Capabilities& capabilities() const { return capabilities_; }
  std::span<const Borrowed> borrowed() const { return borrowed_; }
  /// The one whose storages it may use. It changes only between traces.
  int device() const { return device_; }
  void setDevice(int device) { device_ = device; }
  /// What is recorded from now on is `caller`'s, and a new unit.
  void beginTurn(Caller& caller);
  /// See `Operator`.
  void beginOperator(const char* name);
  /// Where this operator comes from, for the errors of its checks.
  void setOrigin(std::string origin) { origin_ = std::move(origin); }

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
  /// Takes over a storage of a recorder that is gone, with no value but what that had borrowed.
  void adopt(Storage& storage);

  /// Fails the program where `failed` holds. `culprit` is an I64 of the same shape. If the host can
  /// tell, this throws or adds nothing.
  void check(Expr failed, Expr culprit, CheckError error);
  /// The same, but it adds nothing in any case. Returns whether the graph can do without the check.
  bool checkOnHost(Expr failed, Expr culprit, const CheckError& error);
  /// For a node that does its own checking: returns the slot of its error.
  int64_t addError(CheckError error);
  /// The results follow at once, through `result`. A call that cannot fail is dropped if unused.
  /// One with no `name` accounts for its own work.
  NodeId call(std::string_view name, std::unique_ptr<LibraryCall> call, NodeSpan arguments,
              bool may_fail);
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
  /// Null unless a failure that the program has had has left it without a value.
  const Failure* causeOfLoss(const Storage& storage) const;
  /// Up to this task, writes may have been dropped.
  void noteFailure(uint64_t ticket) { doubted_ = ticket; }

 private:
  friend class Fragment;
  friend class RegionBuilder;
  friend class StaticGraph;

  static uint64_t newTraceNumber();
  void requireOwn(const Storage& storage) const;
  void claim(Storage& storage);
  void beginUnit();
  Visibility visibility(uint64_t finished = 0) const;
  void noteNewValue(Storage& storage);
  bool checkOnHost(const Trace& trace, NodeId failed, NodeId culprit, const CheckError& error);
  const std::shared_ptr<Buffer>& standInFor(Storage& storage);
  Expr input(const std::shared_ptr<Buffer>& buffer, int64_t bytes, DType type, IntSpan sizes);

  const Host& host_;
  const Capabilities& capabilities_;
  const std::atomic<uint64_t>& finished_;
  int device_ = 0;
  std::string origin_;
  Trace trace_;
  uint64_t trace_number_ = newTraceNumber();
  /// Null where the storage has been destroyed.
  std::vector<Storage*> written_;
  int64_t retained_bytes_ = 0;
  uint64_t last_version_ = 0;
  Moment now_ = 0;
  uint64_t caller_id_ = 0;
  uint64_t doubted_ = 0;
  /// Of the storages in `borrowed_`.
  std::unordered_map<const Storage*, size_t> borrowed_places_;
  std::vector<Borrowed> borrowed_;
};

}  // namespace weft
