#include "torch/ops/packed_sequences.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/TracerMode.h>
#include <ATen/ops/_pack_padded_sequence_backward_native.h>
#include <ATen/ops/_pad_packed_sequence_native.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/tensor.h>

#include <numeric>

#include "torch/dispatch/control_flow.h"
#include "torch/ops/composites.h"

namespace weft::aten {
namespace {

/// A step with so few rows takes as long as reading the weights does.
constexpr int64_t kFreeRows = 8;

/// All steps at once, with `filling` where a sequence has ended, and up to `length` steps.
Tensor paddedWith(const Tensor& data, const Ints& batches, const Scalar& filling, int64_t length) {
  const PaddedSteps all(batches, 0, data.device());
  Tensor padded = all.padded(data);
  if (all.mask.defined()) {
    Ints sizes{all.steps, all.batch};
    sizes.resize(padded.dim(), 1);
    padded = padded.masked_fill(all.mask.reshape(sizes).logical_not(), filling);
  }
  Ints widths(2 * padded.dim());
  widths.back() = length - all.steps;
  return at::constant_pad_nd(padded, widths, filling);
}

std::optional<Ints> batchSizesOf(const Tensor& data, const Tensor& batch_sizes) {
  if (!isPlainValue(data) || data.dim() == 0 || at::tracer::impl::is_dispatch_enabled())
    return std::nullopt;
  return batchSizesIn(batch_sizes, data.size(0));
}

// PyTorch composes these two of a write for each step, or for each length.

std::tuple<Tensor, Tensor> padPackedSequence(const Tensor& data, const Tensor& batch_sizes,
                                             bool batch_first, const Scalar& filling,
                                             int64_t total_length) {
  const std::optional<Ints> batches = batchSizesOf(data, batch_sizes);
  if (!batches || (total_length > 0 && total_length < std::ssize(*batches))) {
    return at::native::_pad_packed_sequence(data, batch_sizes, batch_first, filling, total_length);
  }
  Ints lengths(batches->front());
  for (const int64_t batch : *batches) {
    for (int64_t row = 0; row < batch; ++row) ++lengths[row];
  }
  const Tensor padded =
      paddedWith(data, *batches, filling, std::max(total_length, std::ssize(*batches)));
  return {batch_first ? padded.transpose(0, 1) : padded,
          at::tensor(lengths, batch_sizes.options())};
}

Tensor packPaddedSequenceBackward(const Tensor& grad, c10::SymIntArrayRef input_sizes,
                                  const Tensor& batch_sizes, bool batch_first) {
  const std::optional<Ints> batches = batchSizesOf(grad, batch_sizes);
  const std::optional<at::IntArrayRef> sizes = c10::asIntArrayRefSlowOpt(input_sizes);
  const size_t time = batch_first ? 1 : 0;
  if (!batches || !sizes || sizes->size() < 2 || sizes->slice(2) != grad.sizes().slice(1) ||
      (*sizes)[1 - time] != batches->front() || (*sizes)[time] < std::ssize(*batches)) {
    return at::native::_pack_padded_sequence_backward_symint(grad, input_sizes, batch_sizes,
                                                             batch_first);
  }
  const Tensor padded = paddedWith(grad, *batches, 0, (*sizes)[time]);
  return batch_first ? padded.transpose(0, 1) : padded;
}

}  // namespace

std::optional<Ints> batchSizesIn(const Tensor& batch_sizes, int64_t rows) {
  if (!batch_sizes.is_cpu() || at::isTensorSubclassLike(batch_sizes) || batch_sizes.dim() != 1 ||
      batch_sizes.scalar_type() != at::kLong || !batch_sizes.is_contiguous()) {
    return std::nullopt;
  }
  const std::span batches(batch_sizes.const_data_ptr<int64_t>(), batch_sizes.numel());
  const bool is_valid = !batches.empty() && batches.front() <= rows && batches.back() > 0 &&
                        std::ranges::is_sorted(batches, std::greater()) &&
                        std::reduce(batches.begin(), batches.end()) == rows;
  return is_valid ? std::optional(toInts(batches)) : std::nullopt;
}

PaddedSteps::PaddedSteps(IntSpan batches, int64_t first_row, c10::Device device)
    : steps(std::ssize(batches)), batch(batches.front()), first_row(first_row) {
  if (batches.back() == batch) return;
  Ints rows;
  Ints places;
  for (const int64_t count : batches) {
    const int64_t first = first_row + std::ssize(places);
    for (int64_t row = 0; row < batch; ++row) {
      if (row < count) places.push_back(std::ssize(rows));
      rows.push_back(first + std::min(row, count - 1));
    }
  }
  const at::TensorOptions on_host = at::TensorOptions(at::kCPU).dtype(at::kLong);
  const Tensor own_places = at::tensor(places, on_host);
  mask = own_places.new_zeros({steps * batch}, at::kBool)
             .index_fill_(0, own_places, true)
             .view({steps, batch, 1})
             .to(device);
  row_of_place = at::tensor(rows, on_host).to(device);
  place_of_row = own_places.to(device);
}

Tensor PaddedSteps::padded(const Tensor& all_rows) const {
  const Tensor rows = mask.defined() ? all_rows.index_select(0, row_of_place)
                                     : all_rows.narrow(0, first_row, steps * batch);
  return rows.unflatten(0, {steps, batch});
}

Tensor PaddedSteps::packed(const Tensor& padded) const {
  const Tensor rows = padded.flatten(0, 1);
  return mask.defined() ? rows.index_select(0, place_of_row) : rows;
}

std::vector<PaddedSteps> cutIntoStretches(IntSpan batches, c10::Device device) {
  std::vector<PaddedSteps> stretches;
  for (int64_t first_row = 0; !batches.empty();) {
    const int64_t half = batches.front() > kFreeRows ? batches.front() / 2 : 0;
    const auto end = std::ranges::find_if(batches, [&](int64_t batch) { return batch <= half; });
    stretches.emplace_back(IntSpan(batches.begin(), end), first_row, device);
    first_row += std::reduce(batches.begin(), end);
    batches = {end, batches.end()};
  }
  return stretches;
}

void addPackedSequences(OperatorTable& table) {
  replaceComposite(table, "_pad_packed_sequence", padPackedSequence);
  replaceComposite(table, "_pack_padded_sequence_backward", packPaddedSequenceBackward);
}

}  // namespace weft::aten
