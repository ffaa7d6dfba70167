#include "torch/distributed/receipt.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/core/LegacyTypeDispatch.h>

#include "torch/ops/copies.h"
#include "torch/storage.h"

namespace weft::aten {
namespace {

bool isPlainlyLaidOut(const at::Tensor& tensor) {
  return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

at::Tensor joined(at::TensorList tensors) {
  if (tensors.empty()) return {};
  std::vector<at::Tensor> flat;
  for (const at::Tensor& tensor : tensors)
    flat.push_back(tensor.resolve_conj().resolve_neg().contiguous().view(-1));
  return flat.size() == 1 ? flat[0] : at::cat(flat);
}

}  // namespace

Receipt::~Receipt() {
  try {
    deliver();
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
    }
  }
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
  transfers_.push_back(startExchange(channel_, std::move(exchange), joined(inputs), output));

  int64_t offset = 0;
  for (const at::Tensor& tensor : outputs) {
    outputs_.push_back(tensor);
    if (!is_direct)
      deliveries_.emplace_back(tensor,
                               output.narrow(0, offset, tensor.numel()).view(tensor.sizes()));
    offset += tensor.numel();
  }
}

void Receipt::deliver() {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  for (const auto& [target, arrival] : std::exchange(deliveries_, {}))
    copyOnDevice(target, arrival, "aten::copy_");
}

bool Receipt::wait(std::chrono::milliseconds /*timeout*/) {
  for (const std::shared_ptr<Transfer>& transfer : transfers_)
    transfer->awaited = Transfer::Awaited::BySync;
  deliver();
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
