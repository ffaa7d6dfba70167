#include "torch/lazy/symbolic_call.h"

#include <ATen/ScalarOps.h>
#include <ATen/core/LegacyTypeDispatch.h>

#include "torch/device/device.h"
#include "torch/lazy/size_node.h"

namespace weft::aten {

SymbolicCall::SymbolicCall(c10::OperatorHandle op, Arguments arguments,
                           std::vector<Tensor>& tensors)
    : op_(std::move(op)) {
  bool is_for_device = false;
  for (const c10::IValue& argument : arguments) {
    if (argument.isDevice()) {
      require(argument.toDevice().type() == kDeviceType);
      is_for_device = true;
    }
    fillers_.push_back(fillerFor(argument, tensors));
  }
  require(isInPlace() ? isOnDevice(arguments[0].toTensor()) : is_for_device || !operands_.empty());
}

SymbolicCall::Filler SymbolicCall::fillerFor(const c10::IValue& value,
                                             std::vector<Tensor>& tensors) {
  if (value.isTensor() && value.toTensor().defined())
    return fillerForTensor(value.toTensor(), tensors);
  if (value.isSymInt()) {
    numbers_.push_back(toSize(value.toSymInt()));
    return [at = numbers_.size() - 1](auto /*operands*/, IntSpan numbers) { return numbers[at]; };
  }
  if (value.isList()) {
    constants_.push_back(std::ssize(value.toListRef()));
    std::vector<Filler> elements;
    for (const c10::IValue& element : value.toListRef())
      elements.push_back(fillerFor(element, tensors));
    const c10::TypePtr type =
        value.isSymIntList() ? c10::TypePtr(c10::IntType::get()) : value.toList().elementType();
    return [type, elements](std::span<const Tensor> operands, IntSpan numbers) {
      c10::impl::GenericList list(type);
      for (const Filler& element : elements) list.push_back(element(operands, numbers));
      return list;
    };
  }
  require(!value.isGenerator() && !value.isStorage());
  if (value.isInt()) constants_.push_back(value.toInt());
  return [plain = holdsSymbol(value) ? withoutSymbols(value) : value](
             auto /*operands*/, auto /*numbers*/) { return plain; };
}

SymbolicCall::Filler SymbolicCall::fillerForTensor(const Tensor& tensor,
                                                   std::vector<Tensor>& tensors) {
  if (isOnDevice(tensor)) {
    require(isPlainOnDevice(tensor));
    operands_.push_back({shapeOf(tensor), tensor.scalar_type()});
    tensors.push_back(tensor);
    return [at = operands_.size() - 1](std::span<const Tensor> operands, auto /*numbers*/) {
      return operands[at];
    };
  }
  require(tensor.is_cpu() && tensor.layout() == at::kStrided);
  if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
    const c10::IValue symbol = symbolBehind(tensor);
    return [number = fillerFor(symbol.isNone() ? tensor.item() : symbol, tensors)](
               std::span<const Tensor> operands, IntSpan numbers) {
      return at::native::wrapped_scalar_tensor(number(operands, numbers).toScalar());
    };
  }
  constants_.insert(constants_.end(), tensor.sizes().begin(), tensor.sizes().end());
  return [copy = tensor.clone()](auto /*operands*/, auto /*numbers*/) { return copy; };
}

Results SymbolicCall::operator()(std::span<const Tensor> operands, IntSpan numbers) const {
  torch::jit::Stack stack;
  for (const Filler& filler : fillers_) stack.push_back(filler(operands, numbers));
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  op_.callBoxed(stack);
  Results results;
  for (const c10::IValue& result : stack) results.push_back(result.toTensor());
  return results;
}

bool isPlainOnDevice(const Tensor& tensor) {
  return isOnDevice(tensor) && tensor.layout() == at::kStrided &&
         elementType(tensor.scalar_type()) && !tensor.is_neg() && !tensor._is_zerotensor() &&
         !tensor.is_nested();
}

c10::IValue symbolBehind(const Tensor& tensor) {
  // What PyTorch's argument parser wraps in place of a SymInt, and of a SymBool.
  constexpr int64_t kDummy = 7777777;
  if (!tensor.unsafeGetTensorImpl()->is_wrapped_number() || !tensor.is_cpu()) return {};
  const bool may_be_dummy =
      tensor.scalar_type() == at::kBool ||
      (tensor.scalar_type() == at::kLong && *tensor.const_data_ptr<int64_t>() == kDummy);
  return may_be_dummy ? interpreter().number_behind(tensor) : c10::IValue();
}

}  // namespace weft::aten
