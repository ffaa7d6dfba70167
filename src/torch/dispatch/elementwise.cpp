#include "torch/dispatch/elementwise.h"

#include <ATen/native/TypeProperties.h>

namespace weft::aten {
namespace {

thread_local InPlace* in_place = nullptr;

bool isAccepted(Accepts accepts, DType type) {
  if (accepts == Accepts::Anything) return true;
  if (isWideUnsigned(type)) return false;
  switch (accepts) {
    case Accepts::Integers: return !isFloat(type) && type != DType::Bool;
    case Accepts::IntegersAndBool: return !isFloat(type);
    case Accepts::Numbers: return type != DType::Bool;
    case Accepts::NumbersAndBool: return true;
    default: return isFloat(type);
  }
}

at::DimVector stridesInOrder(at::IntArrayRef sizes, at::IntArrayRef innermost_first) {
  at::DimVector strides(sizes.size());
  int64_t stride = 1;
  for (const int64_t d : innermost_first) {
    strides[d] = stride;
    stride *= sizes[d];
  }
  return strides;
}

bool isDenseInOrder(const Geometry& operand, at::IntArrayRef innermost_first) {
  int64_t expected = 1;
  for (const int64_t d : innermost_first) {
    if (operand.sizes[d] != 1 && operand.strides[d] != expected) return false;
    expected *= operand.sizes[d];
  }
  return true;
}

/// Operands of one shape that are all dense in one way pass that way on.
std::optional<at::DimVector> commonDenseStrides(at::IntArrayRef sizes,
                                                c10::ArrayRef<Geometry> operands,
                                                at::IntArrayRef row_major) {
  const auto all = [&](const auto& holds) { return std::ranges::all_of(operands, holds); };
  const auto all_dense = [&](at::IntArrayRef order) {
    return all([&](const Geometry& operand) { return isDenseInOrder(operand, order); });
  };
  if (!all([&](const Geometry& operand) { return operand.sizes == sizes; })) return std::nullopt;
  if (all_dense(row_major)) return stridesInOrder(sizes, row_major);
  constexpr std::array<int64_t, 4> kChannelsLast{1, 3, 2, 0};
  if (sizes.size() == 4 && all_dense(kChannelsLast)) return stridesInOrder(sizes, kChannelsLast);

  const at::IntArrayRef strides = operands[0].strides;
  at::DimVector order(row_major);
  std::ranges::sort(order, {}, [&](int64_t d) { return strides[d]; });
  if (all([&](const Geometry& operand) { return operand.strides == strides; }) &&
      all_dense(order)) {
    return at::DimVector(strides);
  }
  return std::nullopt;
}

/// Positive if dimension `a` should lie outside `b`, negative if inside, and zero if no operand
/// tells. The first operand that moves along both decides.
int compareDims(at::IntArrayRef sizes, c10::ArrayRef<Geometry> operands, int64_t a, int64_t b) {
  for (const Geometry& operand : operands) {
    const auto stride = [&](int64_t d) -> int64_t {
      const int64_t own = d - (std::ssize(sizes) - std::ssize(operand.sizes));
      return own < 0 || operand.sizes[own] != sizes[d] ? 0 : operand.strides[own];
    };
    if (stride(a) == 0 || stride(b) == 0) continue;
    if (stride(a) != stride(b)) return stride(a) > stride(b) ? 1 : -1;
    if (sizes[a] > sizes[b]) return 1;
  }
  return 0;
}

bool hasRowMajorStrides(const Tensor& tensor) {
  const at::IntArrayRef sizes = tensor.sizes();
  const at::IntArrayRef strides = tensor.strides();
  int64_t expected = 1;
  for (size_t d = sizes.size(); d-- > 0; expected *= sizes[d]) {
    if (strides[d] != expected) return false;
  }
  return true;
}

const Tensor* findModel(c10::ArrayRef<Operand> operands) {
  const Tensor* model = nullptr;
  for (const Operand& operand : operands) {
    const Tensor* tensor = operand.tensor();
    if (tensor == nullptr || tensor->dim() == 0) continue;
    if (!hasRowMajorStrides(*tensor) || (model != nullptr && model->sizes() != tensor->sizes())) {
      return nullptr;
    }
    model = tensor;
  }
  return model;
}

}  // namespace

Operand::Operand(const c10::IValue& value) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) tensor_ = &value.toTensor();
  } else if (!value.isNone()) {
    number_ = value.toScalar();
  }
}

std::optional<Scalar> Operand::hostValue() const {
  if (tensor_ == nullptr || !tensor_->is_cpu() || tensor_->dim() != 0) return number_;
  // Python's numbers arrive as such tensors, and `item` would dispatch twice.
  if (tensor_->scalar_type() == at::kDouble && !tensor_->is_neg())
    return *tensor_->const_data_ptr<double>();
  if (tensor_->scalar_type() == at::kLong && !tensor_->is_neg())
    return *tensor_->const_data_ptr<int64_t>();
  return tensor_->item();
}

at::DimVector broadcastSizes(c10::ArrayRef<Geometry> operands) {
  at::DimVector sizes;
  for (const Geometry& operand : operands) {
    if (operand.sizes.size() > sizes.size())
      sizes.insert(sizes.begin(), operand.sizes.size() - sizes.size(), 1);
    const size_t added = sizes.size() - operand.sizes.size();
    for (size_t d = 0; d < operand.sizes.size(); ++d) {
      if (operand.sizes[d] == 1) continue;
      require(sizes[added + d] == 1 || sizes[added + d] == operand.sizes[d]);
      sizes[added + d] = operand.sizes[d];
    }
  }
  return sizes;
}

at::DimVector pointwiseStrides(at::IntArrayRef sizes, c10::ArrayRef<Geometry> operands) {
  at::DimVector order(sizes);
  std::iota(order.rbegin(), order.rend(), 0);
  if (auto strides = commonDenseStrides(sizes, operands, order)) return std::move(*strides);
  // The comparison is no ordering, so only eager's way of sorting gives eager's answer: each
  // dimension moves inward, and steps over those about which nothing is known.
  for (size_t next = 1; next < order.size(); ++next) {
    size_t at = next;
    for (size_t inner = next; inner-- > 0;) {
      const int comparison = compareDims(sizes, operands, order[inner], order[at]);
      if (comparison < 0) break;
      if (comparison > 0) std::swap(order[inner], order[std::exchange(at, inner)]);
    }
  }
  return stridesInOrder(sizes, order);
}

at::ScalarType promotedType(c10::ArrayRef<Operand> operands) {
  const Tensor* first = operands[0].tensor();
  const auto agrees = [&](const Operand& operand) {
    return operand.tensor() != nullptr && operand.tensor()->dtype() == first->dtype();
  };
  if (first != nullptr && first->dim() > 0 && std::ranges::all_of(operands, agrees))
    return first->scalar_type();

  at::native::ResultTypeState state;
  for (const Operand& operand : operands) {
    if (operand.tensor() != nullptr) {
      state = at::native::update_result_type_state(*operand.tensor(), state);
    } else if (const std::optional<Scalar> number = operand.hostValue()) {
      state = at::native::update_result_type_state(*number, state);
    }
  }
  return at::native::result_type(state);
}

InPlace::InPlace(const Tensor& target) : target(target), outer(std::exchange(in_place, this)) {}
InPlace::~InPlace() { in_place = outer; }

Elementwise::Elementwise(Accepts accepts, std::initializer_list<Operand> operands,
                         at::ScalarType promoted)
    : operands_(operands), model_(findModel(operands)), type_(typeOf(promoted)) {
  if (accepts == Accepts::AsFloats && !isFloat(type_))
    type_ = typeOf(c10::get_default_dtype_as_scalartype());
  require(isAccepted(accepts, type_));
  if (model_ == nullptr) sizes_ = broadcastSizes(geometries());
}

c10::SmallVector<Geometry, 3> Elementwise::geometries() const {
  c10::SmallVector<Geometry, 3> geometries;
  for (const Operand& operand : operands_) {
    const Tensor* tensor = operand.tensor();
    if (operand.isAbsent()) continue;
    geometries.push_back(tensor == nullptr ? Geometry()
                                           : Geometry{tensor->sizes(), tensor->strides()});
  }
  return geometries;
}

Expr Elementwise::as(size_t position, DType type) const {
  const Operand& operand = operands_[position];
  if (const std::optional<Scalar> value = operand.hostValue()) return convertedNumber(*value, type);
  return read(*operand.tensor()).to(type);
}

Tensor Elementwise::result(Expr value) const {
  if (value.type() != DType::Bool) value = value.to(type_);
  if (InPlace* asked = in_place;
      asked != nullptr && std::ranges::count(operands_, &asked->target, &Operand::tensor) > 0 &&
      asked->target.sizes() == (model_ != nullptr ? model_->sizes() : sizes_) &&
      asked->target.scalar_type() == scalarType(value.type())) {
    write(asked->target, value);
    asked->is_written = true;
    return {};
  }
  if (model_ != nullptr) return tensorOf(value, model_->sizes(), model_->strides());
  return tensorOf(value, sizes_, pointwiseStrides(sizes_, geometries()));
}

}  // namespace weft::aten
