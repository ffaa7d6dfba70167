#include "torch/distributed/receipt.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/core/LegacyTypeDispatch.h>

#include "torch/call_device.h"
#include "torch/ops/copies.h"
#include "torch/storage.h"

namespace weft::aten {
namespace {

bool isPlainlyLaidOut(const at::Tensor& tensor) {
  return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

/// For views of one storage. False if unsure.
bool areDisjoint(const at::Tensor& a, const at::Tensor& b) {
  return a.is_contiguous() && b.is_contiguous() && a.dtype() == b.dtype() &&
         (a.storage_offset() + a.numel() <= b.storage_offset() ||
          b.storage_offset() + b.numel() <= a.storage_offset());
}

at::Tensor joined(at::TensorList tensors) {
  if (tensors.empty()) return {};
  std::vector<at::Tensor> flat;
  for (const at::Tensor& tensor : tensors)
    flat.push_back(tensor.resolve_conj().resolve_neg().contiguous().view(-1));
  return flat.size() == 1 ? flat[0] : at::cat(flat);
}

}  // namespace

bool Deliveries::overlap(at::TensorList tensors) const {
  return std::ranges::any_of(pending, [&](const auto& delivery) {
    return std::ranges::any_of(tensors, [&](const at::Tensor& tensor) {
      return tensor.is_alias_of(delivery.first) && !areDisjoint(tensor, delivery.first);
    });
  });
}

void Deliveries::make() {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  for (const auto& [target, arrival] : std::exchange(pending, {}))
    copyOnDevice(target, arrival, "aten::copy_");
}

Receipt::~Receipt() {
  try {
    deliveries_->make();
  } catch (const std::exception& error) {
    LOG(ERROR) << "weft could not deliver the result of a collective: " << error.what();
  }
}

void Receipt::start(Exchange exchange, at::TensorList inputs, at::TensorList outputs) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  const at::Tensor& first = inputs.empty() ? outputs[0] : inputs[0];
  for (const at::TensorList tensors : {inputs, outputs}) {
    for (const at::Tensor& tensor : tensors) {
      TORCH_CHECK_VALUE(
          isOnDevice(tensor) && tensor.layout() == at::kStrided && tensor.dtype() == first.dtype(),
          exchange.name, " takes dense tensors of one type on weft, but got ", tensor.toString(),
          " with ", first.toString());
      TORCH_CHECK_VALUE(tensor.device() == first.device(), exchange.name,
                        " takes tensors on one device, but got ", tensor.device(), " with ",
                        first.device());
    }
  }
  const OnDevice on_device = onDeviceOf(first);
  int64_t total = 0;
  for (const at::Tensor& tensor : outputs) {
    at::assert_no_internal_overlap(tensor);
    total += tensor.numel();
  }
  const bool is_direct = outputs.size() == 1 && isPlainlyLaidOut(outputs[0]) &&
                         outputs[0].nbytes() == outputs[0].storage().nbytes();
  const at::Tensor output = outputs.empty() ? at::Tensor()
                            : is_direct     ? outputs[0]
                                            : makeTensor({total}, {1}, first.scalar_type());
  if (!exchange.is_point_to_point) deliverEarlier(inputs, outputs);
  transfers_.push_back(startExchange(channel_, std::move(exchange), joined(inputs), output));

  int64_t offset = 0;
  for (const at::Tensor& tensor : outputs) {
    outputs_.push_back(tensor);
    if (!is_direct)
      deliveries_->pending.emplace_back(
          tensor, output.narrow(0, offset, tensor.numel()).view(tensor.sizes()));
    offset += tensor.numel();
  }
}

void Receipt::deliverEarlier(at::TensorList inputs, at::TensorList outputs) {
  channel_->undelivered.withLock([&](std::vector<std::weak_ptr<Deliveries>>& all) {
    std::erase_if(all, [&](const std::weak_ptr<Deliveries>& weak) {
      const std::shared_ptr<Deliveries> earlier = weak.lock();
      if (earlier && (earlier->overlap(inputs) || earlier->overlap(outputs))) earlier->make();
      return !earlier || earlier->pending.empty();
    });
    all.push_back(deliveries_);
  });
}

bool Receipt::wait(std::chrono::milliseconds /*timeout*/) {
  for (const std::shared_ptr<Transfer>& transfer : transfers_)
    transfer->awaited = Transfer::Awaited::BySync;
  deliveries_->make();
  return true;
}

bool Receipt::isCompleted() {
  return std::ranges::all_of(transfers_, [](const auto& transfer) { return transfer->wait({}); }) &&
         wait({});
}

int Receipt::sourceRank() const {
  for (const std::shared_ptr<Transfer>& transfer : transfers_) runtime().await(*transfer);
  return *source_rank;
}

c10::intrusive_ptr<c10::ivalue::Future> Receipt::getFuture() {
  wait({});
  auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
  future->markCompleted(outputs_);
  return future;
}

}  // namespace weft::aten
