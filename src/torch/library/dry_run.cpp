#include "torch/library/call.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>

#include <bit>
#include <unordered_set>

#include "support/bytes.h"
#include "torch/device/openmp.h"
#include "torch/dispatch/operator_table.h"

namespace weft::aten {
namespace {

/// A call of up to this many elements is tried at its own sizes.
constexpr int64_t kMaxTriedElements = 4096;
/// A larger one is tried with sizes of at most this, which shows only what is wrong with its types.
constexpr int64_t kShrunkSize = 4;
constexpr size_t kMaxRememberedCalls = 4096;

bool biasFits(Arguments arguments, const Tensor& result) {
  return at::is_expandable_to(arguments[0].toTensor().sizes(), result.sizes());
}

template <int64_t Rank>
bool samplesFit(Arguments arguments, const Tensor& result) {
  const Tensor& samples = arguments[3].toTensor();
  const int64_t batch = result.dim() == Rank + 2 ? result.size(0) : 1;
  return samples.dim() == 3 && samples.size(0) >= batch &&
         samples.size(1) == result.size(-Rank - 1) && samples.size(2) == Rank;
}

bool keepsType(Arguments arguments, const Tensor& /*result*/) { return !arguments[2].toBool(); }

bool sorterFits(Arguments arguments, const Tensor& /*result*/) {
  const Tensor& sorter = detail::unbox<Tensor>(arguments.back());
  return !sorter.defined() || sorter.sizes() == arguments[0].toTensor().sizes();
}

bool hasDimension(Arguments arguments, const Tensor& result) {
  return arguments[2].toInt() >= -result.dim() && arguments[2].toInt() < result.dim();
}

/// The checks of sizes that PyTorch is known to leave to its kernels, for calls of any size.
bool passesKnownChecks(const c10::OperatorHandle& op, Arguments arguments, const Tensor& result) {
  static const std::unordered_map<std::string_view, bool (*)(Arguments, const Tensor&)> kChecks{
      {"aten::_log_softmax", keepsType},
      {"aten::_softmax", keepsType},
      {"aten::addmm", biasFits},
      {"aten::fractional_max_pool2d", samplesFit<2>},
      {"aten::fractional_max_pool3d", samplesFit<3>},
      {"aten::renorm", hasDimension},
      {"aten::searchsorted", sorterFits}};
  const auto found = kChecks.find(op.operator_name().name);
  return found == kChecks.end() || found->second(arguments, result);
}

bool isSmallCall(Arguments arguments, c10::ArrayRef<Tensor> results) {
  int64_t elements = 0;
  const auto count = [&](const Tensor& tensor) {
    elements += tensor.defined() ? tensor.numel() : 0;
  };
  std::ranges::for_each(results, count);
  // With nothing to compute, the real call is never made.
  if (elements == 0) return true;
  for (const c10::IValue& value : arguments) forEachTensor(value, count);
  return elements <= kMaxTriedElements;
}

/// A call with its sizes as they are tried.
class DryRun {
 public:
  DryRun(const c10::OperatorHandle& op, Arguments arguments, bool is_exact)
      : op_(op), arguments_(arguments), is_exact_(is_exact) {}

  /// Scalars are left out, since they change from step to step.
  std::string signature() const {
    Ints words{std::bit_cast<int64_t>(&op_.schema()), is_exact_ ? 1 : 0};
    const auto addList = [&](IntSpan list) {
      words.push_back(std::ssize(list));
      for (const int64_t size : list) words.push_back(tried(size));
    };
    for (const c10::IValue& value : arguments_) {
      if (value.isIntList()) addList(value.toDimVector());
      if (value.isString())
        words.push_back(std::bit_cast<int64_t>(std::hash<std::string>()(value.toStringRef())));
      if (value.isInt()) words.push_back(tried(value.toInt()));
      words.push_back(value.isNone() || (value.isBool() && value.toBool()) ? 1 : 0);
      forEachTensor(value, [&](const Tensor& tensor) {
        words.push_back(static_cast<int64_t>(tensor.scalar_type()));
        addList(tensor.sizes());
      });
    }
    std::string key;
    appendToKey(key, words);
    return key;
  }

  bool passes() const {
    torch::jit::Stack stack;
    for (size_t i = 0; i < arguments_.size(); ++i) stack.push_back(standIn(i));
    try {
      const WithoutTeam alone;
      callOnHost(op_, stack);
      return true;
    } catch (const c10::NotImplementedError&) {
      throw;
    } catch (const c10::LinAlgError&) {
      // It is about the zeros.
      return true;
    } catch (const c10::Error& error) {
      // Shrinking the sizes may have been the cause, but not for a pointwise operator.
      return !is_exact_ && !op_.hasTag(at::Tag::pointwise) &&
             error.msg().find("type") == std::string::npos;
    } catch (const std::exception&) {
      return !is_exact_;
    }
  }

 private:
  int64_t tried(int64_t size) const { return is_exact_ ? size : std::min(size, kShrunkSize); }
  Ints tried(Ints sizes) const {
    for (int64_t& size : sizes) size = tried(size);
    return sizes;
  }

  c10::IValue standIn(size_t position) const {
    const c10::IValue& value = arguments_[position];
    const std::string& name = op_.schema().arguments()[position].name();
    if (value.isIntList() && !name.starts_with("dim")) return tried(value.toIntVector());
    return mapTensors(value, [&](const Tensor& tensor) {
      if (tensor.is_cpu() && tensor.dim() == 0) return tensor;
      Tensor stand_in = at::detail::empty_cpu(tried(tensor.sizes().vec()), tensor.scalar_type());
      // Kernels may trust their indices, and LAPACK's count from 1.
      return name.ends_with("pivots") ? stand_in.fill_(1) : stand_in.zero_();
    });
  }

  const c10::OperatorHandle& op_;
  Arguments arguments_;
  bool is_exact_;
};

}  // namespace

bool mayBeDeferred(const c10::OperatorHandle& op, Arguments arguments,
                   c10::ArrayRef<Tensor> results, Fallible fallible) {
  if (!passesKnownChecks(op, arguments, results[0])) return false;
  if (fallible == Fallible::No) return true;
  thread_local std::unordered_set<std::string> passed;
  const bool is_small = isSmallCall(arguments, results);
  // Only a structured operator refuses sizes that do not fit each other, and a gradient's may not.
  const bool is_structured =
      op.hasKernelForDispatchKey(c10::DispatchKey::CompositeExplicitAutogradNonFunctional);
  if (!is_small &&
      (!is_structured || op.operator_name().name.find("_backward") != std::string::npos))
    return true;
  const DryRun dry_run(op, arguments, is_small);
  std::string signature = dry_run.signature();
  if (passed.contains(signature)) return true;
  if (!dry_run.passes()) return false;
  if (passed.size() == kMaxRememberedCalls) passed.clear();
  passed.insert(std::move(signature));
  return true;
}

}  // namespace weft::aten
