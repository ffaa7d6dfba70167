#include "torch/dispatch/eager_reference.h"

#include <ATen/TensorOperators.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/isclose.h>
#include <c10/util/ScopeExit.h>

#include "runtime/memory/resident.h"
#include "torch/device/selection.h"
#include "torch/library/call.h"

namespace weft::aten {
namespace {

/// Far above the rounding of one operator, and far below any mistake in it.
double toleranceOf(at::ScalarType type) {
  switch (type) {
    case at::kDouble: return 1e-9;
    case at::kFloat: return 1e-4;
    case at::kHalf: return 4e-3;
    default: return 3e-2;
  }
}

double largestMagnitude(const Tensor& tensor) {
  return tensor.numel() == 0 ? 0 : tensor.nan_to_num(0, 0, 0).abs().max().item<double>();
}

class EagerReference final : public Reference {
 public:
  /// A library tensor with no memory, which is an argument that was written, or else a result.
  struct Output {
    Tensor layout;
    bool is_argument;
    /// Among the inputs, or the operator's returns.
    size_t position;
  };

  EagerReference(c10::OperatorHandle op, torch::jit::Stack arguments, std::vector<Tensor> inputs,
                 std::vector<Output> outputs, std::string origin)
      : op_(std::move(op)),
        arguments_(std::move(arguments)),
        inputs_(std::move(inputs)),
        outputs_(std::move(outputs)),
        origin_(std::move(origin)) {}

  std::vector<Memory> compute(std::span<const Memory> operands) override {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const auto unbind = c10::make_scope_exit([&] {
      for (const Tensor& input : inputs_) bindStorage(input.storage(), nullptr);
    });
    std::vector<Memory> bound(operands.begin(), operands.end());
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (!operands[i] || writesTo(i)) bound[i] = copyOf(inputs_[i], operands[i]);
      bindStorage(inputs_[i].storage(), bound[i]);
    }
    std::vector<Memory> values(outputs_.size());
    torch::jit::Stack stack = arguments_;
    try {
      callLibrary(op_, stack);
    } catch (const c10::Error&) {
      return values;
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const auto& [layout, is_argument, position] = outputs_[i];
      values[i] = is_argument ? bound[position] : inLayout(stack[position], layout);
    }
    return values;
  }

  std::optional<std::string> difference(size_t result, const Memory& actual, const Memory& expected,
                                        std::span<const Memory> operands) override {
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const Tensor ours = libraryTensor(outputs_[result].layout, actual).reshape(-1);
    const Tensor eagers = libraryTensor(outputs_[result].layout, expected).reshape(-1);
    Tensor is_wrong;
    if (ours.is_floating_point()) {
      const double tolerance = toleranceOf(ours.scalar_type());
      const double scale = std::max(largestMagnitude(eagers), scaleOf(operands));
      is_wrong = ~at::isclose(ours.to(at::kDouble), eagers.to(at::kDouble), tolerance,
                              tolerance * scale, /*equal_nan=*/true);
    } else {
      is_wrong = ours != eagers;
    }
    const Tensor places = is_wrong.nonzero();
    if (places.numel() == 0) return std::nullopt;
    const auto first = places[0].item<int64_t>();
    return c10::str(places.numel(), " of ", ours.numel(), " elements differ; number ", first,
                    " is ", ours[first].item(), " where eager has ", eagers[first].item(), " (",
                    origin_, ")");
  }

 private:
  bool writesTo(size_t input) const {
    return std::ranges::any_of(outputs_, [&](const Output& output) {
      return output.is_argument && output.position == input;
    });
  }

  /// Zeros, if there is no `value`.
  static Memory copyOf(const Tensor& tensor, const Memory& value) {
    const auto bytes = static_cast<int64_t>(tensor.storage().nbytes());
    MemoryPool& pool = deviceMemory();
    return value ? pool.allocateCopy(readable(value).get(), bytes) : pool.allocateZeros(bytes);
  }

  /// Results that only a backward pass reads may have other forms in eager.
  static Memory inLayout(const c10::IValue& returned, const Tensor& layout) {
    const Tensor real = returned.isTensor() ? returned.toTensor() : Tensor();
    if (!real.defined() || real.sizes() != layout.sizes() || real.dtype() != layout.dtype()) {
      return nullptr;
    }
    Memory memory = copyOf(layout, nullptr);
    libraryTensor(layout, memory).copy_(real);
    return memory;
  }

  /// Where terms cancel, rounding errors follow the inputs' magnitudes and not the result's. The
  /// smallest is taken, since a mask may hold huge numbers.
  double scaleOf(std::span<const Memory> operands) const {
    std::optional<double> scale;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (!operands[i] || !inputs_[i].is_floating_point()) continue;
      const double largest = largestMagnitude(libraryTensor(inputs_[i], operands[i]));
      if (largest > 0) scale = std::min(scale.value_or(largest), largest);
    }
    return scale.value_or(0);
  }

  c10::OperatorHandle op_;
  torch::jit::Stack arguments_;
  /// One library tensor for each operand.
  std::vector<Tensor> inputs_;
  std::vector<Output> outputs_;
  std::string origin_;
};

NodeId wholeValueOf(const Tensor& tensor) {
  Storage& storage = storageOf(tensor.storage());
  if (storage.bytes() == 0 || !storage.hasValue()) return kNoNode;
  return recorder().contents(storage, carrierType(tensor.scalar_type()), tensor.sizes()).id();
}

}  // namespace

ReferenceRecorder::ReferenceRecorder(const c10::OperatorHandle& op,
                                     c10::ArrayRef<c10::IValue> arguments, std::string origin)
    : op_(op), arguments_(arguments), origin_(std::move(origin)) {
  for (const c10::IValue& argument : arguments) {
    forEachTensor(argument, [&](const Tensor& tensor) {
      if (isOnDevice(tensor)) {
        before_[tensor.storage().unsafeGetStorageImpl()] = {storageOf(tensor.storage()).bytes(),
                                                            wholeValueOf(tensor)};
      }
    });
  }
}

void ReferenceRecorder::finish(c10::ArrayRef<Tensor> results) {
  // Draws match eager's in distribution only.
  if (recorder().trace().draws.size() != draws_) return;
  Mirror mirror;
  torch::jit::Stack arguments = mirror.snapshot(arguments_);
  Trace::Comparison comparison{.first = first_};
  std::vector<Tensor> inputs;
  std::vector<EagerReference::Output> outputs;
  for (const auto& [tensor, library] : mirror.entries()) {
    const auto [bytes, value] = before_.at(tensor.storage().unsafeGetStorageImpl());
    const bool was_resized = std::cmp_not_equal(bytes, library.nbytes());
    const NodeId now = wholeValueOf(tensor);
    if (now == kNoNode && tensor.numel() > 0) return;
    if (now != value) {
      outputs.push_back({libraryTensor(tensor), true, inputs.size()});
      comparison.results.push_back(now);
    }
    inputs.push_back(tensorOn(library, tensor));
    comparison.operands.push_back(was_resized ? kNoNode : value);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].defined() || before_.contains(results[i].storage().unsafeGetStorageImpl()) ||
        wholeValueOf(results[i]) == kNoNode) {
      continue;
    }
    outputs.push_back({libraryTensor(results[i]), false, i});
    comparison.results.push_back(wholeValueOf(results[i]));
  }
  comparison.reference = std::make_shared<EagerReference>(
      op_, std::move(arguments), std::move(inputs), std::move(outputs), std::move(origin_));
  recorder().compareLater(std::move(comparison));
}

}  // namespace weft::aten
