#include "torch/lazy/postpone.h"

#include "torch/device/device.h"
#include "torch/device/generator.h"
#include "torch/lazy/call_sequence.h"
#include "torch/lazy/count.h"
#include "torch/library/errors.h"

namespace weft::aten {
namespace {

/// Past this the steps enter the trace, whose budget then counts them.
constexpr size_t kMaxSteps = 256;
/// A random operator cannot tell how many it needs.
constexpr int64_t kReservedDraws = int64_t{1} << 40;

class SequenceBuilder final : public Postponed {
 public:
  /// Returns whether it has to be recorded at once: it is full, or an ordinary storage awaits it.
  bool add(CallSequence::Operation operation, const Symbols& needed,
           std::span<const Tensor> tensors, const Results& results, CallSite site,
           Recorder& recorder) {
    for (const Tensor& tensor : tensors) operation.slots.push_back(read(tensor, recorder));
    counts_.insert(counts_.end(), operation.counts.begin(), operation.counts.end());
    made_counts_.insert(made_counts_.end(), operation.counts.begin(), operation.counts.end());
    read(needed, recorder);

    if (operation.call.isInPlace()) write(operation.slots[0]);
    for (CallSequence::Result& result : operation.results) {
      result.slot = addSlot(results[result.position]);
      write(result.slot);
    }
    sequence_->steps.push_back({std::move(operation), std::move(site)});
    return is_awaited_ || sequence_->steps.size() >= kMaxSteps;
  }

  bool add(CallSequence::Check check, const Symbols& needed, CallSite site, Recorder& recorder) {
    read(needed, recorder);
    sequence_->steps.push_back({std::move(check), std::move(site)});
    return sequence_->steps.size() >= kMaxSteps;
  }

  void record(Recorder& recorder) override {
    std::vector<std::pair<Storage*, DType>> targets;
    std::vector<c10::intrusive_ptr<c10::StorageImpl>> alive;
    for (size_t slot = 0; slot < storages_.size(); ++slot) {
      const SlotStorage& held = storages_[slot];
      if (!held.is_written || held.storage_bytes == 0) continue;
      if (sequence_->slots[slot].is_boxed && !alive.emplace_back(held.boxed.lock())) continue;
      sequence_->slots[slot].last_use = std::numeric_limits<size_t>::max();
      sequence_->outputs.emplace_back(slot);
      targets.emplace_back(held.storage, held.type);
    }
    for (const std::shared_ptr<Symbol>& count : made_counts_) {
      sequence_->outputs.emplace_back(count);
      targets.emplace_back(&Count::cellOf(*count), DType::I64);
    }
    recorder.beginOperator("weft::lazy_sizes");
    const NodeId call = recorder.call({}, std::move(sequence_), arguments_, /*may_fail=*/true);
    for (const auto& [storage, type] : targets) {
      recorder.assign(*storage, recorder.result(call, type, Ints{storage->bytes() / byteSize(type)},
                                                /*preallocated=*/false));
    }
  }

 private:
  /// The storage behind a slot. Only a boxed one may be gone when the sequence is recorded.
  struct SlotStorage {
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
    storages_.push_back(
        {&storage, storage.bytes(), storage.version(), is_typed ? type : DType::U8});
    if (boxed != nullptr)
      storages_.back().boxed = c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(boxed);
    sequence_->slots.push_back({boxed != nullptr ? boxed->bytes.simplified() : storage.bytes(),
                                boxed != nullptr, sequence_->steps.size()});
    return storages_.size() - 1;
  }

  size_t read(const Tensor& tensor, Recorder& recorder) {
    Storage& storage = storageBehind(tensor);
    const BoxedStorage* boxed = BoxedStorage::of(tensor);
    const auto known = std::ranges::find_if(storages_, [&](const SlotStorage& held) {
      if (boxed != nullptr) return held.boxed._unsafe_get_target() == boxed;
      return storage.version() != 0 && held.version == storage.version();
    });
    if (known != storages_.end()) {
      const size_t slot = known - storages_.begin();
      sequence_->slots[slot].last_use = sequence_->steps.size();
      return slot;
    }
    const size_t slot = addSlot(tensor);
    Symbols needed;
    sequence_->slots[slot].bytes.collectSymbols(needed);
    read(needed, recorder);
    if (storage.hasValue()) {
      sequence_->inputs.emplace_back(slot);
      arguments_.push_back(recorder.contents(storage, storages_[slot].type).id());
    }
    return slot;
  }

  void read(const Symbols& needed, Recorder& recorder) {
    for (const std::shared_ptr<Symbol>& count : needed) {
      if (std::ranges::count(counts_, count) > 0) continue;
      counts_.push_back(count);
      sequence_->inputs.emplace_back(count);
      arguments_.push_back(recorder.contents(Count::cellOf(*count), DType::I64).id());
    }
  }

  void write(size_t slot) {
    storages_[slot].is_written = true;
    is_awaited_ |= !sequence_->slots[slot].is_boxed;
  }

  std::unique_ptr<CallSequence> sequence_ = std::make_unique<CallSequence>();
  std::vector<NodeId> arguments_;
  std::vector<SlotStorage> storages_;
  /// Those that the sequence has, and those of them that it finds itself.
  Symbols counts_;
  Symbols made_counts_;
  bool is_awaited_ = false;
};

void closeSequence() {
  const OnDevice on_device(tracer().pendingDevice());
  const Recording recording(tracer());
}

bool areOnThisDevice(const Symbols& counts) {
  return std::ranges::all_of(counts, [](const std::shared_ptr<Symbol>& count) {
    return Count::cellOf(*count).device() == currentDevice();
  });
}

Symbols symbolsOf(const CallSequence::Operation& operation) {
  Symbols symbols;
  for (const TensorShape& operand : operation.call.operands())
    operand.shape.collectSymbols(symbols);
  for (const Size& number : operation.call.numbers()) number.collectSymbols(symbols);
  for (const CallSequence::Result& result : operation.results)
    result.tensor.shape.collectSymbols(symbols);
  if (operation.guard) operation.guard->collectSymbols(symbols);
  return symbols;
}

void extendSequence(c10::function_ref<bool(SequenceBuilder&, CallSite, Recorder&)> add) {
  CallSite site = host().callSite();
  bool closes = false;
  tracer().postpone([&](std::unique_ptr<Postponed>& open, Recorder& recorder) {
    if (!open) open = std::make_unique<SequenceBuilder>();
    closes = add(static_cast<SequenceBuilder&>(*open), std::move(site), recorder);
  });
  if (closes) closeSequence();
  waiter().afterOperator();
}

}  // namespace

Results postpone(const c10::OperatorHandle& op, Arguments arguments, ShapeRule shape_rule,
                 std::optional<Condition> guard) {
  std::vector<Tensor> tensors;
  CallSequence::Operation operation{.call = {op, arguments, tensors}, .guard = std::move(guard)};
  const Results results = shape_rule(operation.call);
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].defined())
      operation.results.push_back({i, 0, {shapeOf(results[i]), results[i].scalar_type()}});
  }
  const Symbols needed = symbolsOf(operation);
  require(areOnThisDevice(needed));
  for (const std::shared_ptr<Symbol>& count : needed) {
    if (Count::of(*count).claim()) operation.counts.push_back(count);
  }
  if (op.hasTag(at::Tag::nondeterministic_seeded))
    operation.draws = takeDraws(std::nullopt, kReservedDraws);
  metrics().add(Counter::OpsRecorded);
  extendSequence([&](SequenceBuilder& builder, CallSite site, Recorder& recorder) {
    return builder.add(std::move(operation), needed, tensors, results, std::move(site), recorder);
  });
  return op.schema().is_mutable() ? Results{tensors[0]} : results;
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
  extendSequence([&](SequenceBuilder& builder, CallSite site, Recorder& recorder) {
    return builder.add({condition, kind, std::move(message)}, needed, std::move(site), recorder);
  });
  condition.assume();
}

void assertLater(const Condition& condition) {
  closeSequence();
  checkLater(condition, ErrorKind::Runtime, "torch._check failed");
}

}  // namespace weft::aten
