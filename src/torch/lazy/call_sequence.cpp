#include "torch/lazy/call_sequence.h"

#include <ATen/EmptyTensor.h>

#include "torch/device/device.h"
#include "torch/device/selection.h"
#include "torch/library/errors.h"
#include "torch/ops/copies.h"

namespace weft::aten {
namespace {

/// One run of a sequence.
class SequenceRun {
 public:
  explicit SequenceRun(const CallSequence& sequence)
      : sequence_(sequence), storages_(sequence.slots.size()) {}

  void load(const CallSequence::SlotOrCount& entry, const Memory& memory) {
    if (const auto* count = std::get_if<std::shared_ptr<Symbol>>(&entry)) {
      counts_[count->get()] = deviceMemory().numberIn(memory);
      return;
    }
    const size_t slot = std::get<size_t>(entry);
    const int64_t bytes = sequence_.slots[slot].bytes.evaluate(valuation_);
    if (bytes == 0) return;
    Recording(tracer())->assign(
        storageOf(storageIn(slot)),
        sequence_.slots[slot].is_boxed ? BoxedStorage::unbox(memory, bytes) : memory, DType::U8);
  }

  void execute(size_t number) {
    const CallSequence::Step& step = sequence_.steps[number];
    device_.site = step.site;
    if (const auto* check = std::get_if<CallSequence::Check>(&step.work)) {
      if (!check->condition.evaluate(valuation_)) fail(*check);
      return;
    }
    const auto& operation = std::get<CallSequence::Operation>(step.work);
    try {
      if (!operation.guard || operation.guard->evaluate(valuation_)) execute(operation);
    } catch (c10::Error& error) {
      error.add_context(describeOrigin(operation.call.op().operator_name().name));
      throw;
    }
    // What no storage holds need not reach memory.
    const auto release = [&](size_t slot) {
      if (sequence_.slots[slot].last_use == number) storages_[slot] = {};
    };
    std::ranges::for_each(operation.slots, release);
    std::ranges::for_each(operation.results, release, &CallSequence::Result::slot);
  }

  Memory store(const CallSequence::SlotOrCount& entry) {
    if (const auto* count = std::get_if<std::shared_ptr<Symbol>>(&entry)) {
      return deviceMemory().allocateNumber(counts_.at(count->get()));
    }
    const size_t slot = std::get<size_t>(entry);
    Storage& storage = storageOf(storageIn(slot));
    Memory memory = storage.bytes() == 0 ? nullptr : waiter().fetch(storage, FlushCause::Read);
    return sequence_.slots[slot].is_boxed ? BoxedStorage::box(std::move(memory), storage.bytes())
                                          : memory;
  }

 private:
  const c10::Storage& storageIn(size_t slot) {
    if (!storages_[slot])
      storages_[slot] = makeStorage(sequence_.slots[slot].bytes.evaluate(valuation_));
    return storages_[slot];
  }

  Tensor tensorIn(size_t slot, const TensorShape& like) {
    const Layout layout = like.shape.evaluate(valuation_);
    at::detail::check_size_nonnegative(layout.sizes);
    Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
        c10::Storage(storageIn(slot)), c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
        c10::scalarTypeToTypeMeta(like.type));
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(layout.sizes, layout.strides,
                                                        layout.offset);
    return tensor;
  }

  void execute(const CallSequence::Operation& operation) {
    const SymbolicCall& call = operation.call;
    std::vector<Tensor> operands;
    operands.reserve(operation.slots.size());
    for (size_t i = 0; i < operation.slots.size(); ++i)
      operands.push_back(tensorIn(operation.slots[i], call.operands()[i]));
    Ints numbers;
    for (const Size& number : call.numbers()) numbers.push_back(number.evaluate(valuation_));
    device_.draws = operation.draws;
    const Results results = call(operands, numbers);

    for (const auto& [position, slot, promised] : operation.results) {
      const Tensor& real = results[position];
      ensure(real.defined() && real.dim() == promised.shape.rank(),
             "a symbolic rule gave the wrong rank");
      for (const std::shared_ptr<Symbol>& count : operation.counts) {
        const auto dim =
            std::ranges::find(promised.shape.sizes, Size(count)) - promised.shape.sizes.begin();
        if (dim < real.dim()) counts_.emplace(count.get(), real.size(dim));
      }
      const Tensor target = tensorIn(slot, promised);
      ensure(real.sizes() == target.sizes(), "a symbolic rule gave the wrong sizes");
      copyOnDevice(target, real);
    }
  }

  [[noreturn]] void fail(const CallSequence::Check& check) {
    // An earlier operator may have failed as well.
    waiter().synchronize();
    std::string message = check.message + ": expected " + check.condition.text();
    Symbols symbols;
    check.condition.collectSymbols(symbols);
    for (const std::shared_ptr<Symbol>& symbol : symbols) {
      message += c10::str(symbol == symbols[0] ? ", but " : " and ", Size(symbol).text(), " is ",
                          valuation_(*symbol));
    }
    message += " (" + describeOrigin("a check") + ")";
    std::rethrow_exception(errorOf(check.kind, message));
  }

  const CallSequence& sequence_;
  NestedDevice device_;
  std::vector<c10::Storage> storages_;
  std::map<const Symbol*, int64_t> counts_;
  Valuation valuation_ = [this](Symbol& symbol) { return counts_.at(&symbol); };
};

}  // namespace

void CallSequence::run(std::span<const Memory> arguments, std::span<Memory> results) {
  SequenceRun execution(*this);
  for (size_t i = 0; i < inputs.size(); ++i) execution.load(inputs[i], arguments[i]);
  for (size_t i = 0; i < steps.size(); ++i) execution.execute(i);
  waiter().synchronize();
  for (size_t i = 0; i < outputs.size(); ++i) results[i] = execution.store(outputs[i]);
}

}  // namespace weft::aten
