#include "torch/distributed/work.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/flatten_dense_tensors.h>

#include "torch/device/device.h"
#include "torch/device/storage.h"
#include "torch/dispatch/call_device.h"
#include "torch/lazy/possible_aliases.h"
#include "torch/ops/copies.h"

namespace weft::aten {
namespace {

/// How often a wait looks at the clock, and for an interrupt.
constexpr std::chrono::milliseconds kPollInterval{5};
/// A longer one could overflow the clock.
constexpr std::chrono::milliseconds kLongestTimeout = std::chrono::years(100);

bool isPlainlyLaidOut(const at::Tensor& tensor) {
  return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

at::Tensor joined(at::TensorList tensors) {
  return tensors.empty() ? at::Tensor()
                         : at::flatten_dense_tensors(tensors).resolve_conj().resolve_neg();
}

}  // namespace

const at::Tensor& checkTensors(const char* name, at::TensorList inputs, at::TensorList outputs) {
  const at::Tensor& first = inputs.empty() ? outputs[0] : inputs[0];
  for (const at::TensorList tensors : {inputs, outputs}) {
    for (const at::Tensor& tensor : tensors) {
      TORCH_CHECK_VALUE(
          isOnDevice(tensor) && tensor.layout() == at::kStrided && tensor.dtype() == first.dtype(),
          name, " takes dense tensors of one type on weft, but got ", tensor.toString(), " with ",
          first.toString());
      TORCH_CHECK_VALUE(tensor.device() == first.device(), name,
                        " takes tensors on one device, but got ", tensor.device(), " with ",
                        first.device());
    }
  }
  return first;
}

bool PendingCopies::overlap(at::TensorList tensors) const {
  return std::ranges::any_of(pending, [&](const auto& copy) {
    return std::ranges::any_of(tensors, [&](const at::Tensor& tensor) {
      return tensor.is_alias_of(copy.first) &&
             at::get_overlap_status(tensor, copy.first) != at::MemOverlapStatus::No;
    });
  });
}

void PendingCopies::make() {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  for (const auto& [target, arrival] : std::exchange(pending, {})) {
    copyOnDevice(target, arrival, "aten::copy_");
    passOnWrite(target);
  }
}

CollectiveWork::~CollectiveWork() {
  try {
    copies_->make();
  } catch (const std::exception& error) {
    LOG(ERROR) << "weft could not deliver the result of a collective: " << error.what();
  }
}

void CollectiveWork::start(Collective collective, at::TensorList inputs, at::TensorList outputs) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const at::Tensor& first = checkTensors(collective.name, inputs, outputs);
  const OnDevice on_device = onDeviceOf(first);
  int64_t total = 0;
  for (const at::Tensor& tensor : outputs) {
    at::assert_no_internal_overlap(tensor);
    total += tensor.numel();
  }
  const bool is_direct = outputs.size() == 1 && isPlainlyLaidOut(outputs[0]) &&
                         outputs[0].nbytes() == outputs[0].storage().nbytes() &&
                         !hasPossibleAlias(outputs[0]);
  const at::Tensor output = outputs.empty() ? at::Tensor()
                            : is_direct     ? outputs[0]
                                            : makeTensor({total}, {1}, first.scalar_type());
  name_ = collective.name;
  if (!collective.is_point_to_point) copyEarlierResults(inputs, outputs);
  at::Tensor input = joined(inputs);
  // The executor must not be left with one of the program's tensors.
  if (const at::Tensor factor = std::move(collective.factor); factor.defined())
    input = input * factor;
  transfers_.push_back(startCollective(communicator_, std::move(collective), input, output));

  int64_t offset = 0;
  for (const at::Tensor& tensor : outputs) {
    outputs_.push_back(tensor);
    if (!is_direct)
      copies_->pending.emplace_back(tensor,
                                    output.narrow(0, offset, tensor.numel()).view(tensor.sizes()));
    offset += tensor.numel();
  }
}

void CollectiveWork::copyEarlierResults(at::TensorList inputs, at::TensorList outputs) {
  communicator_->pending_copies.withLock([&](std::vector<std::weak_ptr<PendingCopies>>& all) {
    std::erase_if(all, [&](const std::weak_ptr<PendingCopies>& weak) {
      const std::shared_ptr<PendingCopies> earlier = weak.lock();
      if (earlier && (earlier->overlap(inputs) || earlier->overlap(outputs))) earlier->make();
      return !earlier || earlier->pending.empty();
    });
    all.push_back(copies_);
  });
}

void CollectiveWork::markAwaited() {
  for (const std::shared_ptr<Transfer>& transfer : transfers_)
    transfer->awaited = Transfer::Awaited::BySync;
  is_awaited_ = true;
  copies_->make();
}

bool CollectiveWork::hasEnded() const {
  return std::ranges::all_of(transfers_, [](const auto& transfer) { return transfer->wait({}); });
}

bool CollectiveWork::blockUntil(Clock::time_point deadline) const {
  if (hasEnded()) return true;
  const Sync sync(tracer(), FlushCause::Collective);
  const Stopwatch stopwatch(metrics(), Counter::WaitNanoseconds);
  Host& host = aten::host();
  host.block([&] {
    for (const std::shared_ptr<Transfer>& transfer : transfers_) {
      while (Clock::now() < deadline && !transfer->wait(kPollInterval)) host.checkInterrupt();
    }
  });
  return hasEnded();
}

Transfer* CollectiveWork::failure() const {
  const auto failed =
      std::ranges::find_if(transfers_, [](const auto& each) { return each->error() != nullptr; });
  return failed == transfers_.end() ? nullptr : failed->get();
}

bool CollectiveWork::wait(std::chrono::milliseconds timeout) {
  if (timeout == kNoTimeout) {
    markAwaited();
    // An error of this rank's own that kept it from running is left to the next wait.
    if (Transfer* failed = failure(); failed != nullptr && !tracer().caller().hasFailed())
      failed->finish();
    return true;
  }
  TORCH_CHECK_WITH(DistBackendError, blockUntil(Clock::now() + std::min(timeout, kLongestTimeout)),
                   name_, " timed out after ", timeout.count(), " ms, and is still under way");
  waitForEnd();
  return true;
}

void CollectiveWork::waitForEnd() {
  blockUntil(Clock::time_point::max());
  if (Transfer* failed = failure()) {
    if (tracer().caller().hasFailed()) waiter().synchronize(FlushCause::Collective);
    failed->finish();
  }
  markAwaited();
}

bool CollectiveWork::isCompleted() {
  if (!hasEnded()) return false;
  if (failure() == nullptr) markAwaited();
  return true;
}

bool CollectiveWork::isSuccess() const { return (is_awaited_ || hasEnded()) && !exception(); }

std::exception_ptr CollectiveWork::exception() const {
  if (is_awaited_) blockUntil(Clock::time_point::max());
  Transfer* failed = failure();
  return failed == nullptr ? nullptr : failed->error();
}

int CollectiveWork::sourceRank() const {
  for (const std::shared_ptr<Transfer>& transfer : transfers_) waiter().await(*transfer);
  return *source_rank;
}

c10::intrusive_ptr<c10::ivalue::Future> CollectiveWork::getFuture() {
  auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
  try {
    wait(kNoTimeout);
    future->markCompleted(outputs_);
  } catch (const c10::DistBackendError&) {
    future->setError(std::current_exception());
  }
  return future;
}

}  // namespace weft::aten
