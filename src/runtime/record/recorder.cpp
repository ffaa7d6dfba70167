#include "runtime/record/recorder.h"

#include <array>
#include <utility>

#include "runtime/record/host_values.h"

namespace weft {
namespace {

/// Reading integers for their range should cost little beside the work that uses them.
constexpr int64_t kAlwaysScanned = 4096;
constexpr int64_t kScannedForEachIndex = 16;
constexpr int64_t kScannedForOutput = 16384;

Expr filler(Graph& graph, DType type, int64_t bytes) {
  const Expr element = isFloat(type)
                           ? constant(graph, type, std::numeric_limits<double>::quiet_NaN())
                       : hasRange(type) ? integerConstant(graph, type, Range::of(type).high)
                                        : integerConstant(graph, type, -1);
  return element.expand(std::array{bytes / byteSize(type)});
}

/// Like a value that was lost to a failure, it raises at each use until it is overwritten.
std::shared_ptr<Buffer> neverComputed() {
  static const auto cause = [] {
    auto failure = std::make_shared<Failure>();
    failure->error = failure->error_of_loss = std::make_exception_ptr(std::runtime_error(
        "this tensor has no value: it was made while weft was capturing work, which has not been "
        "replayed"));
    failure->is_raised = failure->is_seen = true;
    return failure;
  }();
  auto buffer = std::make_shared<Buffer>();
  buffer->skipped_write.cause = cause;
  return buffer;
}

}  // namespace

Recorder*& Recorder::current() {
  thread_local Recorder* recorder = nullptr;
  return recorder;
}

Visibility Recorder::visibility(uint64_t finished) const {
  return {doubted_, finished, capabilities_.shares_host_memory};
}

uint64_t Recorder::newTraceNumber() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

void Recorder::requireOwn(const Storage& storage) const {
  if (storage.home_ != this) {
    throw Uncapturable(is_capture && !borrows ? "it uses a tensor that is not among its arguments"
                                              : "another thread uses a tensor that it writes");
  }
  ensure(storage.device_ == device_, "a trace spans two devices");
}

/// Comes before a write.
void Recorder::claim(Storage& storage) {
  if (borrows && storage.device_ != device_) throw Uncapturable("it uses several GPUs");
  if (is_export && storage.home_ != this)
    throw Uncapturable("it writes to a tensor that it has not made");
  if (borrows && !storage.isPending() && !storage.home_->is_capture) {
    storage.home_ = this;
    owned_ids.push_back(storage.id_);
  }
  requireOwn(storage);
}

void Recorder::beginUnit() {
  std::vector<Trace::Unit>& units = trace_.units;
  if (!units.empty() && units.back().first == graph().size()) units.pop_back();
  units.push_back({graph().size(), ++now_});
}

void Recorder::noteNewValue(Storage& storage) {
  storage.version_ = ++last_version_;
  if (storage.hasValue()) return;
  storage.birth_ = now_;
  storage.maker_ = caller_id_;
}

void Recorder::beginOperator(const char* name) {
  beginUnit();
  origin_.clear();
  std::vector<Operator>& operators = trace_.operators;
  if (!operators.empty() && operators.back().first == graph().size()) operators.pop_back();
  operators.push_back({graph().size(), name});
}

void Recorder::beginTurn(Caller& caller) {
  beginUnit();
  caller_id_ = caller.id;
  std::vector<Trace::Turn>& turns = trace_.turns;
  if (!turns.empty() && turns.back().caller.get() == &caller) return;
  const bool last_is_empty =
      !turns.empty() && turns.back().first == graph().size() &&
      (trace_.writes.empty() || trace_.writes.back().turn + 1 < turns.size());
  if (last_is_empty) turns.pop_back();
  if (turns.empty() || turns.back().caller.get() != &caller) {
    turns.push_back({caller.shared_from_this(), graph().size()});
  }
}

Expr Recorder::scalar(DType type, int64_t bits) {
  trace_.scalars.push_back(bits);
  const std::array<int64_t, 1> slot{std::ssize(trace_.scalars) - 1};
  return {graph(), graph().add(Op::Scalar, type, {}, {}, slot)};
}

std::pair<Expr, Expr> Recorder::draws(Draws first, int64_t count) {
  if (is_export)
    throw Uncapturable("it draws random numbers, which would be the same at each call");
  trace_.draws.push_back({std::ssize(trace_.scalars), count});
  return {scalar(DType::U64, static_cast<int64_t>(first.offset)),
          scalar(DType::U64, static_cast<int64_t>(first.seed))};
}

Expr Recorder::input(const std::shared_ptr<Buffer>& buffer, int64_t bytes, DType type,
                     IntSpan sizes) {
  if (buffer->trace_number != trace_number_) {
    if (bytes % byteSize(type) != 0) type = DType::U8;
    const std::array flat{bytes / byteSize(type)};
    const std::array<int64_t, 1> slot{std::ssize(trace_.inputs)};
    buffer->input =
        graph().add(Op::Input, type, product(sizes) == flat[0] ? sizes : flat, {}, slot);
    buffer->trace_number = trace_number_;
    trace_.inputs.push_back(buffer);
  }
  return {graph(), buffer->input};
}

/// One for each storage, since those that share a value now may not at a replay.
const std::shared_ptr<Buffer>& Recorder::standInFor(Storage& storage) {
  if (storage.device_ != device_) throw Uncapturable("it uses several GPUs");
  const auto [place, is_new] = borrowed_places_.emplace(&storage, borrowed_.size());
  if (is_new) {
    ++storage.holders;
    borrowed_.push_back({&storage, std::make_shared<Buffer>()});
  }
  return borrowed_[place->second].stand_in;
}

Expr Recorder::contents(Storage& storage, DType type, IntSpan sizes) {
  if (borrows && storage.home_ != this)
    return input(standInFor(storage), storage.bytes_, type, sizes);
  if (storage.home_ != this && substitutes.contains(&storage))
    return contents(*substitutes.at(&storage), type, sizes);
  requireOwn(storage);
  if (storage.isPending()) return {graph(), storage.pending_};
  if (const Failure* cause = causeOfLoss(storage)) std::rethrow_exception(cause->error_of_loss);
  if (storage.buffer_) return input(storage.buffer_, storage.bytes_, type, sizes);
  if (storage.filler_) return filler(graph(), *storage.filler_, storage.bytes_);
  if (storage.bytes_ % byteSize(type) != 0) type = DType::U8;
  return empty(graph(), type, std::array{storage.bytes_ / byteSize(type)});
}

Expr Recorder::read(Storage& storage, DType type, IntSpan sizes, IntSpan strides, int64_t offset) {
  return view(contents(storage, type, sizes), sizes, strides, offset, type);
}

void Recorder::write(Storage& storage, IntSpan sizes, IntSpan strides, int64_t offset, Expr value) {
  const bool as_large = offset == 0 && product(sizes) * byteSize(value.type()) == storage.bytes_;
  if (as_large && isRowMajor(sizes, strides)) {
    assign(storage, value.expand(sizes));
    return;
  }
  const Layout region{toInts(sizes), toInts(strides), offset};
  const Ints order = region.memoryOrder();
  if (as_large && region.permuted(order).isContiguous()) {
    assign(storage, value.expand(sizes).permute(order));
  } else {
    assign(storage, update(contents(storage, value.type()), region, value));
  }
}

void Recorder::assign(Storage& storage, Expr value) {
  claim(storage);
  // A storage needs no shape, so copies of one value share a node.
  if (value.op() == Op::View) value = withoutReshapes(value);
  // Nor a type. As mere bytes, which is how `deepcopy` copies it, a value could not stay sharded.
  if (capabilities_.partitions_graphs && value.op() == Op::View && value.layout().isContiguous() &&
      graph().byteCount(value.source().id()) == storage.bytes_) {
    value = withoutReshapes(value.source());
  }
  ensure(graph().byteCount(value.id()) == storage.bytes_, "a value does not fill its storage");
  noteNewValue(storage);
  // A new copy of a value that is in memory is ready as it stands.
  if (!storage.hasValue() && value.op() == Op::Input && !borrows) {
    storage.buffer_ = trace_.inputs[graph().slot(value.id())];
    return;
  }
  if (!storage.isPending()) {
    storage.number_ = static_cast<uint32_t>(written_.size());
    written_.push_back(&storage);
  }
  storage.pending_ = value.id();
  trace_.writes.push_back(
      {storage.number_, value.id(), static_cast<uint32_t>(trace_.turns.size() - 1), now_});
}

void Recorder::assign(Storage& storage, Memory memory, DType type,
                      std::unique_ptr<KnownIntegers> known) {
  claim(storage);
  auto buffer = std::make_shared<Buffer>();
  buffer->forms.setPlain(std::move(memory));
  buffer->known = std::move(known);
  noteNewValue(storage);
  if (!storage.hasValue() && !borrows) {
    storage.buffer_ = std::move(buffer);
    return;
  }
  // Through the graph, so that it is undone along with any other write after a failure.
  retained_bytes_ += storage.bytes_;
  assign(storage, input(buffer, storage.bytes_, type, {}));
}

void Recorder::relocate(Storage& storage, Memory memory) {
  noteNewValue(storage);
  storage.buffer_ = std::make_shared<Buffer>();
  storage.buffer_->forms.setPlain(std::move(memory));
}

void Recorder::forget(Storage& storage) {
  if (storage.isPending()) written_[storage.number_] = nullptr;
  if (storage.buffer_ && storage.buffer_->trace_number == trace_number_) {
    retained_bytes_ += storage.bytes_;
    if (capabilities_.compiles_whole_graphs) trace_.dropped.push_back(storage.buffer_.get());
  }
}

void Recorder::adopt(Storage& storage) {
  const bool was_written = storage.isPending();
  if (!storage.home_->borrows) storage.buffer_.reset();
  if (was_written && !storage.buffer_) storage.buffer_ = neverComputed();
  storage.home_ = this;
  storage.pending_ = kNoNode;
  storage.version_ = storage.hasValue() ? ++last_version_ : 0;
}

std::vector<NodeId> Recorder::pendingNodes() const {
  std::vector<NodeId> nodes;
  for (const Storage* storage : written_) {
    if (storage != nullptr) nodes.push_back(storage->pending_);
  }
  return nodes;
}

int64_t Recorder::addError(CheckError error) {
  ensure(!origin_.empty(), "an operator that checks has no origin");
  error.origin = origin_;
  trace_.checks.push_back(std::move(error));
  return std::ssize(trace_.checks) - 1;
}

bool Recorder::checkOnHost(Expr failed, Expr culprit, const CheckError& error) {
  return checkOnHost(trace_, failed.id(), culprit.id(), error);
}

bool Recorder::checkOnHost(const Trace& trace, NodeId failed, NodeId culprit,
                           const CheckError& error) {
  using Kind = HostValues::Verdict::Kind;
  const int64_t scanned =
      kAlwaysScanned + (kScannedForEachIndex * trace.graph.elementCount(failed));
  const auto judge = [&](HostValues& values) {
    const HostValues::Verdict verdict = values.judge(failed, culprit);
    if (verdict.kind == Kind::Fails) {
      std::rethrow_exception(host_.errorOf(error.kind, error.messageAtCall(verdict.culprit)));
    }
    return verdict.kind == Kind::Passes;
  };
  HostValues foreseen(trace, visibility(), scanned);
  if (judge(foreseen)) return true;
  // What the device has computed can raise the error, but it does not spare the check: the graph
  // would then change with each wait.
  const uint64_t finished = finished_;
  if (foreseen.missedTask() != 0 && foreseen.missedTask() <= finished) {
    HostValues computed(trace, visibility(finished), scanned);
    judge(computed);
  }
  return false;
}

void Recorder::check(Expr failed, Expr culprit, CheckError error) {
  if (checkOnHost(failed, culprit, error)) return;
  const std::array slot{addError(std::move(error))};
  graph().add(Op::Check, DType::Bool, failed.sizes(), std::array{failed.id(), culprit.id()}, slot);
}

NodeId Recorder::call(std::string_view name, std::unique_ptr<LibraryCall> call, NodeSpan arguments,
                      bool may_fail) {
  if (is_export) throw Uncapturable(std::string(name) + " runs only in PyTorch's own kernel");
  const std::array<int64_t, 3> attributes{std::ssize(trace_.calls), may_fail ? 1 : 0,
                                          internName(name)};
  trace_.calls.push_back(std::move(call));
  return graph().add(Op::Call, DType::Bool, {}, arguments, attributes);
}

Expr Recorder::result(NodeId call, DType type, IntSpan sizes, bool preallocated) {
  const std::array<int64_t, 1> attributes{preallocated ? 1 : 0};
  return {graph(), graph().add(Op::Result, type, sizes, std::array{call}, attributes)};
}

bool Recorder::endsWithCall() const {
  return trace_.graph.size() > 0 && trace_.graph[trace_.graph.size() - 1].op == Op::Result;
}

bool Recorder::mayFail() const {
  for (NodeId id = 0; id < trace_.graph.size(); ++id) {
    if (trace_.graph.mayFail(id)) return true;
  }
  return false;
}

const Failure* Recorder::causeOfLoss(const Storage& storage) const {
  if (storage.isPending() || !storage.buffer_ || storage.buffer_->ticket > finished_)
    return nullptr;
  const SkippedWrite& skipped_write = storage.buffer_->skipped_write;
  const Failure* cause = skipped_write.cause.get();
  if (cause == nullptr || !cause->is_raised) return nullptr;
  // A clone shares the buffer, but has no earlier value of its own.
  const bool is_stale_clone = storage.birth_ >= cause->moment &&
                              storage.birth_ <= cause->raised_at && cause->raised_at != kNever;
  return skipped_write.isLost() || is_stale_clone ? cause : nullptr;
}

Trace Recorder::cut(uint64_t ticket) {
  for (Storage* storage : written_) {
    if (storage == nullptr) continue;
    auto buffer = std::make_shared<Buffer>();
    buffer->ticket = ticket;
    const DType type = graph()[storage->pending_].type;
    if (type == DType::I64 || type == DType::I32) {
      buffer->known = std::make_unique<KnownIntegers>(
          HostValues(trace_, visibility(), kScannedForOutput).foresee(storage->pending_));
    }
    trace_.outputs.push_back({storage->number_, storage->birth_,
                              std::exchange(storage->pending_, kNoNode), buffer,
                              std::exchange(storage->buffer_, buffer)});
  }
  written_.clear();
  retained_bytes_ = 0;
  trace_number_ = newTraceNumber();
  Trace finished = std::exchange(trace_, {});
  finished.device = device_;
  if (finished.repeated && finished.graph.size() == finished.repeated->graph().size())
    return finished;
  finished.repeated.reset();
  // Programs repeat themselves.
  trace_.graph.reserveLike(finished.graph);
  trace_.scalars.reserve(finished.scalars.size());
  trace_.inputs.reserve(finished.inputs.size());
  trace_.writes.reserve(finished.writes.size());
  trace_.units.reserve(finished.units.size());
  trace_.operators.reserve(finished.operators.size());
  return finished;
}

}  // namespace weft
