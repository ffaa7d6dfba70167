#include "torch/lazy/segment.h"

#include "torch/device/device.h"
#include "torch/device/generator.h"
#include "torch/lazy/count.h"
#include "torch/lazy/script.h"
#include "torch/library/errors.h"

namespace weft::aten {
namespace {

/// Past this the steps enter the trace, whose budget then counts them.
constexpr size_t kMaxSteps = 256;
/// A random operator cannot tell how many it needs.
constexpr int64_t kReservedDraws = int64_t{1} << 40;

class Segment final : public Postponed {
 public:
  /// Returns whether it has to be recorded at once: it is full, or an ordinary storage awaits it.
  bool add(Script::Operation operation, const Symbols& needed, std::span<const Tensor> tensors,
           const Results& results, CallSite site, Recorder& recorder) {
    for (const Tensor& tensor : tensors) operation.slots.push_back(read(tensor, recorder));
    counts_.insert(counts_.end(), operation.counts.begin(), operation.counts.end());
    made_counts_.insert(made_counts_.end(), operation.counts.begin(), operation.counts.end());
    read(needed, recorder);

    if (operation.call.isInPlace()) write(operation.slots[0]);
    for (Script::Result& result : operation.results) {
      result.slot = addSlot(results[result.position]);
      write(result.slot);
    }
    script_->steps.push_back({std::move(operation), std::move(site)});
    return is_awaited_ || script_->steps.size() >= kMaxSteps;
  }

  bool add(Script::Check check, const Symbols& needed, CallSite site, Recorder& recorder) {
    read(needed, recorder);
    script_->steps.push_back({std::move(check), std::move(site)});
    return script_->steps.size() >= kMaxSteps;
  }

  void record(Recorder& recorder) override {
    std::vector<std::pair<Storage*, DType>> targets;
    std::vector<c10::intrusive_ptr<c10::StorageImpl>> held;
    for (size_t slot = 0; slot < places_.size(); ++slot) {
      const Place& place = places_[slot];
      if (!place.is_written || place.storage_bytes == 0) continue;
      if (script_->slots[slot].is_boxed && !held.emplace_back(place.boxed.lock())) continue;
      script_->slots[slot].last_use = std::numeric_limits<size_t>::max();
      script_->outputs.emplace_back(slot);
      targets.emplace_back(place.storage, place.type);
    }
    for (const std::shared_ptr<Symbol>& count : made_counts_) {
      script_->outputs.emplace_back(count);
      targets.emplace_back(&Count::cellOf(*count), DType::I64);
    }
    recorder.beginOperator("weft::lazy_sizes");
    const NodeId call = recorder.call({}, std::move(script_), arguments_, /*may_fail=*/true);
    for (const auto& [storage, type] : targets) {
      recorder.assign(*storage, recorder.result(call, type, Ints{storage->bytes() / byteSize(type)},
                                                /*preallocated=*/false));
    }
  }

 private:
  /// The storage behind a slot. Only a boxed one may be gone when the segment is recorded.
  struct Place {
    Storage* storage;
    int64_t storage_bytes;
    uint64_t version;
    DType type;
    c10::weak_intrusive_ptr<c10::StorageImpl> boxed{c10::intrusive_ptr<c10::StorageImpl>()};
    bool is_written = false;
  };

  static Storage& storageBehind(const Tensor& tensor) {
    return storageOf(tensor.unsafeGetTensorImpl()->unsafe_storage());
  }

  size_t addSlot(const Tensor& tensor) {
    Storage& storage = storageBehind(tensor);
    BoxedStorage* boxed = BoxedStorage::of(tensor);
    const DType type = carrierType(tensor.scalar_type());
    const bool is_typed = boxed == nullptr && storage.bytes() % byteSize(type) == 0;
    places_.push_back({&storage, storage.bytes(), storage.version(), is_typed ? type : DType::U8});
    if (boxed != nullptr)
      places_.back().boxed = c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(boxed);
    script_->slots.push_back({boxed != nullptr ? boxed->bytes.simplified() : storage.bytes(),
                              boxed != nullptr, script_->steps.size()});
    return places_.size() - 1;
  }

  size_t read(const Tensor& tensor, Recorder& recorder) {
    Storage& storage = storageBehind(tensor);
    const BoxedStorage* boxed = BoxedStorage::of(tensor);
    const auto known = std::ranges::find_if(places_, [&](const Place& place) {
      if (boxed != nullptr) return place.boxed._unsafe_get_target() == boxed;
      return storage.version() != 0 && place.version == storage.version();
    });
    if (known != places_.end()) {
      const size_t slot = known - places_.begin();
      script_->slots[slot].last_use = script_->steps.size();
      return slot;
    }
    const size_t slot = addSlot(tensor);
    Symbols needed;
    script_->slots[slot].bytes.collectSymbols(needed);
    read(needed, recorder);
    if (storage.hasValue()) {
      script_->inputs.emplace_back(slot);
      arguments_.push_back(recorder.contents(storage, places_[slot].type).id());
    }
    return slot;
  }

  void read(const Symbols& needed, Recorder& recorder) {
    for (const std::shared_ptr<Symbol>& count : needed) {
      if (std::ranges::count(counts_, count) > 0) continue;
      counts_.push_back(count);
      script_->inputs.emplace_back(count);
      arguments_.push_back(recorder.contents(Count::cellOf(*count), DType::I64).id());
    }
  }

  void write(size_t slot) {
    places_[slot].is_written = true;
    is_awaited_ |= !script_->slots[slot].is_boxed;
  }

  std::unique_ptr<Script> script_ = std::make_unique<Script>();
  std::vector<NodeId> arguments_;
  std::vector<Place> places_;
  /// Those that the script has, and those of them that it finds itself.
  Symbols counts_;
  Symbols made_counts_;
  bool is_awaited_ = false;
};

void closeSegment() {
  const OnDevice on_device(tracer().pendingDevice());
  const Recording recording(tracer());
}

bool areOnThisDevice(const Symbols& counts) {
  return std::ranges::all_of(counts, [](const std::shared_ptr<Symbol>& count) {
    return Count::cellOf(*count).device() == currentDevice();
  });
}

Symbols symbolsOf(const Script::Operation& operation) {
  Symbols symbols;
  for (const TensorShape& operand : operation.call.operands())
    operand.shape.collectSymbols(symbols);
  for (const Size& number : operation.call.numbers()) number.collectSymbols(symbols);
  for (const Script::Result& result : operation.results)
    result.tensor.shape.collectSymbols(symbols);
  if (operation.guard) operation.guard->collectSymbols(symbols);
  return symbols;
}

void extendSegment(c10::function_ref<bool(Segment&, CallSite, Recorder&)> add) {
  CallSite site = host().callSite();
  bool closes = false;
  tracer().postpone([&](std::unique_ptr<Postponed>& open, Recorder& recorder) {
    if (!open) open = std::make_unique<Segment>();
    closes = add(static_cast<Segment&>(*open), std::move(site), recorder);
  });
  if (closes) closeSegment();
  waiter().afterOperator();
}

void addOperation(Script::Operation operation, std::span<const Tensor> tensors,
                  const Results& results) {
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].defined())
      operation.results.push_back({i, 0, {shapeOf(results[i]), results[i].scalar_type()}});
  }
  const Symbols needed = symbolsOf(operation);
  require(areOnThisDevice(needed));
  if (operation.call.op().hasTag(at::Tag::nondeterministic_seeded))
    operation.draws = takeDraws(std::nullopt, kReservedDraws);
  metrics().add(Counter::OpsRecorded);
  extendSegment([&](Segment& segment, CallSite site, Recorder& recorder) {
    return segment.add(std::move(operation), needed, tensors, results, std::move(site), recorder);
  });
}

}  // namespace

void postpone(SymbolicCall call, std::span<const Tensor> tensors, const Results& results,
              Symbols counts) {
  addOperation({.call = std::move(call), .counts = std::move(counts)}, tensors, results);
}

void postponeIf(const Condition& guard, SymbolicCall call, std::span<const Tensor> tensors) {
  addOperation({.call = std::move(call), .guard = guard}, tensors, {});
}

void checkLater(const Condition& condition, ErrorKind kind, std::string message) {
  if (const std::optional<bool> known = condition.known()) {
    require(*known);
    return;
  }
  Symbols needed;
  condition.collectSymbols(needed);
  const OnDevice on_device(Count::cellOf(*needed.at(0)).device());
  if (!areOnThisDevice(needed)) {
    if (!resolve(condition))
      std::rethrow_exception(errorOf(kind, message + ": expected " + condition.text()));
    return;
  }
  extendSegment([&](Segment& segment, CallSite site, Recorder& recorder) {
    return segment.add({condition, kind, std::move(message)}, needed, std::move(site), recorder);
  });
  condition.assume();
}

void assertLater(const Condition& condition) {
  closeSegment();
  checkLater(condition, ErrorKind::Runtime, "torch._check failed");
}

}  // namespace weft::aten
