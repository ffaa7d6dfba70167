#include "torch/library/wider_types.h"

#include <ATen/native/Resize.h>

#include "torch/dispatch/boxed_kernels.h"
#include "torch/library/mirror.h"

namespace weft::aten {
namespace {

using at::ScalarType;
using Types = std::vector<ScalarType>;

/// The types that CUDA's kernels have and the CPU's lack. A name covers all forms of its operator.
const std::unordered_map<std::string_view, Types>& lackedTypes() {
  static const auto* lacked = [] {
    auto* table = new std::unordered_map<std::string_view, Types>();
    const auto add = [&](const Types& types, OperatorTable::Names names) {
      for (const char* name : names) {
        Types& row = (*table)[name];
        row.insert(row.end(), types.begin(), types.end());
      }
    };
    add({at::kBool}, {"abs", "trace"});
    add({at::kByte, at::kChar, at::kShort, at::kInt, at::kLong}, {"histc"});
    add({at::kHalf}, {"_fft_r2c", "rrelu_with_noise"});
    add({at::kHalf, at::kBFloat16},
        {"_upsample_bicubic2d_aa", "_upsample_bicubic2d_aa_backward", "_upsample_bilinear2d_aa",
         "_upsample_bilinear2d_aa_backward", "avg_pool3d", "avg_pool3d_backward",
         "multi_margin_loss", "multi_margin_loss_backward", "multilabel_margin_loss_backward",
         "multilabel_margin_loss_forward"});
    add({at::kComplexHalf},
        {"_fft_c2c", "_fft_c2r",  "acos", "acosh", "angle", "asin",    "asinh",
         "atan",     "atanh",     "cos",  "cosh",  "div",   "exp",     "lerp",
         "log",      "logaddexp", "pow",  "prod",  "rsqrt", "sigmoid", "sigmoid_backward",
         "sin",      "sinh",      "sqrt", "sum",   "tan",   "tanh",    "tanh_backward",
         "trace"});
    // The gradient of `prod` needs these.
    add({at::kComplexHalf}, {"cumprod", "flip"});
    return table;
  }();
  return *lacked;
}

/// Pairs of a type and the wider one that stands in for it.
class Widening {
 public:
  explicit Widening(ScalarType lacked) {
    if (lacked == at::kHalf || lacked == at::kComplexHalf) {
      pairs_ = {{at::kHalf, at::kFloat}, {at::kComplexHalf, at::kComplexFloat}};
    } else {
      pairs_ = {{lacked, lacked == at::kBFloat16 ? at::kFloat
                         : lacked == at::kBool   ? at::kByte
                                                 : at::kDouble}};
    }
  }

  ScalarType wide(ScalarType type) const {
    const auto found = std::ranges::find(pairs_, type, &Pair::first);
    return found == pairs_.end() ? type : found->second;
  }
  ScalarType narrow(ScalarType type) const {
    const auto found = std::ranges::find(pairs_, type, &Pair::second);
    return found == pairs_.end() ? type : found->first;
  }

 private:
  using Pair = std::pair<ScalarType, ScalarType>;
  std::vector<Pair> pairs_;
};

bool namesType(const c10::Argument& argument, const c10::IValue& value) {
  return value.isInt() && argument.name() == "dtype";
}

/// Those of a call's tensors, and any that it asks for.
c10::SmallVector<ScalarType> typesIn(const OperatorHandle& op, Stack& stack) {
  c10::SmallVector<ScalarType> types;
  const std::span values = argumentsOn(stack, op);
  for (size_t i = 0; i < values.size(); ++i) {
    if (namesType(op.schema().arguments()[i], values[i])) types.push_back(values[i].toScalarType());
    if (values[i].isTensor() && values[i].toTensor().defined() &&
        !values[i].toTensor().unsafeGetTensorImpl()->is_wrapped_number()) {
      types.push_back(values[i].toTensor().scalar_type());
    }
  }
  return types;
}

/// A count that is too large for its type wraps around, as on CUDA.
Tensor readyFor(ScalarType type, const Tensor& wide) {
  const bool is_count = at::isIntegralType(type, false) && wide.is_floating_point();
  return is_count ? wide.to(at::kLong) : wide;
}

void callWidened(const OperatorHandle& op, Stack& stack, const Types& lacked,
                 c10::function_ref<void()> call) {
  const c10::SmallVector<ScalarType> types = typesIn(op, stack);
  const auto* culprit = std::ranges::find_first_of(types, lacked);
  if (culprit == types.end()) {
    call();
    return;
  }
  const Widening widening(*culprit);
  const std::span values = argumentsOn(stack, op);
  for (size_t i = 0; i < values.size(); ++i) {
    if (namesType(op.schema().arguments()[i], values[i]))
      values[i] = widening.wide(values[i].toScalarType());
  }
  // An argument of the wider type would have made the results so anyway.
  const bool stays_wide =
      std::ranges::any_of(types, [&](ScalarType type) { return widening.narrow(type) != type; });
  const auto widen = [&](const Tensor& tensor, bool /*is_written*/) {
    return tensor.to(widening.wide(tensor.scalar_type()));
  };
  const auto write_back = [](const Tensor& target, const Tensor& wide) {
    at::native::resize_output(target, wide.sizes());
    target.copy_(readyFor(target.scalar_type(), wide));
  };
  const auto narrow = [&](const Tensor& wide) {
    const ScalarType type = widening.narrow(wide.scalar_type());
    return stays_wide ? wide : readyFor(type, wide).to(type);
  };
  callOnCopies(op, stack, call, {widen, write_back, narrow});
}

/// PyTorch's own code for these looks at the device, above autograd.
void fourierTransform(const OperatorHandle& op, Stack* stack) {
  static const Types lacked{at::kHalf, at::kComplexHalf};
  callWidened(op, *stack, lacked,
              [&] { op.callBoxedForDispatchKey(DispatchKey::CompositeImplicitAutograd, *stack); });
}

bool isFourierTransform(std::string_view name) {
  return name.starts_with("aten::fft_") &&
         (name.ends_with("fft") || name.ends_with("fft2") || name.ends_with("fftn"));
}

/// The CPU has no complex type for this at all.
Tensor complexNanSum(const Tensor& self, const Ints& dims, bool keeps_dims,
                     std::optional<ScalarType> type) {
  const Tensor wide = self.to(Widening(at::kComplexHalf).wide(self.scalar_type()));
  return wide.masked_fill(wide.isnan(), 0)
      .sum(dims, keeps_dims)
      .to(type.value_or(self.scalar_type()));
}

/// Mixtures of experts count their tokens with it, because it needs no wait.
Tensor countsOfIntegers(const Tensor& self, int64_t bins, const Scalar& least, const Scalar& most) {
  require(at::isIntegralType(self.scalar_type(), false) && !isWideUnsigned(typeOf(self)) &&
          bins > 0 && least.isIntegral(false) && most.isIntegral(false) &&
          least.toLong() <= most.toLong());
  return resultOf({bins}, self);
}

}  // namespace

void callInImplementedType(const OperatorHandle& op, Stack& stack,
                           c10::function_ref<void()> kernel) {
  const bool is_aten = op.operator_name().name.starts_with("aten::");
  const auto row = lackedTypes().find(is_aten ? baseName(op) : "");
  row == lackedTypes().end() ? kernel() : callWidened(op, stack, row->second, kernel);
}

void addWiderTypes(OperatorTable& table) {
  table.shapeRule("histc", countsOfIntegers);
  table.compose("nansum", complexNanSum,
                [](Arguments arguments) { return arguments[0].toTensor().is_complex(); });
  torch::Library& above_autograd = makeLibrary("aten", DispatchKey::AutogradPrivateUse1);
  for (const OperatorHandle& op : operatorsIn("aten")) {
    if (!isFourierTransform(op.operator_name().name)) continue;
    for (torch::Library* library : {&above_autograd, &table.library()}) {
      library->impl(shortName(op).c_str(),
                    torch::CppFunction::makeFromBoxedFunction<fourierTransform>());
    }
  }
}

}  // namespace weft::aten
