#include "torch/lazy/interception.h"

#include <ATen/ScalarOps.h>

#include <set>

#include "torch/device/device.h"
#include "torch/dispatch/call_device.h"
#include "torch/lazy/composites.h"
#include "torch/lazy/possible_aliases.h"
#include "torch/lazy/rules.h"
#include "torch/lazy/size_node.h"
#include "torch/library/mirror.h"
#include "torch/sparse/parts.h"

namespace weft::aten {
namespace {

using c10::DispatchKey;
using c10::OperatorHandle;

thread_local int open_regions = 0;

/// PyTorch composes these of other operators, and passes lazy tensors on.
const std::set<std::string_view> kPassingTensorsOn{"_sparse_coo_tensor_with_dims_and_tensors",
                                                   "detach",
                                                   "index_put",
                                                   "index_put_",
                                                   "masked_scatter",
                                                   "split.Tensor",
                                                   "unbind.int"};

template <typename Predicate>
bool anyTensor(const c10::IValue& value, const Predicate& predicate) {
  if (value.isTensor()) return value.toTensor().defined() && predicate(value.toTensor());
  return value.isList() && std::ranges::any_of(value.toListRef(), [&](const c10::IValue& each) {
           return anyTensor(each, predicate);
         });
}

bool hasSymbols(const c10::IValue& value) {
  return holdsSymbol(value) || anyTensor(value, [](const Tensor& tensor) {
           return isLazy(tensor) || !symbolBehind(tensor).isNone();
         });
}

/// Stands before the kernels of every device, since any operator may be given a symbol.
class Interceptor final : public c10::OperatorKernel {
 public:
  Interceptor(const OperatorHandle& op, Rule rule)
      : rule_(std::move(rule)),
        count_(op.schema().arguments().size()),
        passes_tensors_on_(kPassingTensorsOn.contains(shortName(op))) {
    if (op.hasKernelForDispatchKey(DispatchKey::BackendSelect))
      replaced_ = op.getComputedKernelForDispatchKey(DispatchKey::BackendSelect);
  }

  void operator()(const OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) const {
    const std::vector<Tensor> targets = targetsToPassOn(op, *stack);
    call(op, keys, stack);
    for (const Tensor& target : targets) passOnWrite(target);
  }

 private:
  void call(const OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) const {
    const std::span arguments(stack->end() - static_cast<int64_t>(count_), count_);
    if (nestedDevice() == nullptr && isConcerned(arguments)) {
      // The kernels of sparse tensors take them apart, and call operators on the parts.
      const bool is_sparse = std::ranges::any_of(
          arguments, [](const c10::IValue& value) { return anyTensor(value, isSparse); });
      if (Results results;
          !is_sparse && applies(op, Arguments(arguments.data(), count_), results)) {
        torch::jit::drop(*stack, count_);
        if (op.schema().returns()[0].type()->kind() == c10::TypeKind::ListType) {
          stack->emplace_back(at::TensorList(results));
        } else {
          stack->insert(stack->end(), results.begin(), results.end());
        }
        return;
      }
      for (c10::IValue& argument : arguments)
        makeConcrete(argument, !is_sparse && !passes_tensors_on_);
    }
    if (replaced_) {
      replaced_->callBoxed(op, keys, stack);
    } else {
      op.redispatchBoxed(
          keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, DispatchKey::BackendSelect),
          stack);
    }
  }

  bool isConcerned(std::span<const c10::IValue> arguments) const {
    // All of them, since looking settles those that need no wait.
    return std::ranges::count_if(arguments, hasSymbols) > 0 ||
           (open_regions > 0 && rule_.makes_symbol != nullptr &&
            rule_.makes_symbol(Arguments(arguments.data(), count_)));
  }

  bool applies(const OperatorHandle& op, Arguments arguments, Results& results) const {
    const OnDeviceOfCall on_device(arguments);
    if (!rule_.record || Tracer::isCapturing() || on_device.spansDevices()) return false;
    try {
      rule_.record(op, arguments, results);
      return true;
    } catch (const Declined&) {
      return false;
    }
  }

  static void makeConcrete(c10::IValue& argument, bool settles) {
    if (holdsSymbol(argument)) argument = withoutSymbols(argument);
    argument = mapTensors(argument, [&](const Tensor& tensor) {
      if (settles) settle(tensor);
      const c10::IValue symbol = symbolBehind(tensor);
      return symbol.isNone() ? tensor
                             : at::native::wrapped_scalar_tensor(withoutSymbols(symbol).toScalar());
    });
  }

  Rule rule_;
  size_t count_;
  bool passes_tensors_on_;
  std::optional<c10::SafeKernelFunction> replaced_;
};

Rules allRules(torch::Library& library) {
  Rules rules;
  OperatorTable views(library);
  addLazyViews(views);
  for (const auto& [name, entry] : views.entries()) {
    rules[name].record = [view = entry.composition](const OperatorHandle& /*op*/,
                                                    Arguments arguments,
                                                    Results& results) { view(arguments, results); };
  }
  addCountingRules(rules);
  return rules;
}

void intercept() {
  // PyTorch warns when a kernel is replaced, as those of the factories are.
  struct : c10::WarningHandler {
    void process(const c10::Warning& /*warning*/) override {}
  } silence;
  const c10::WarningUtils::WarningHandlerGuard quiet(&silence);
  // The executor must not be in the dispatcher while that changes.
  executor().drain();

  registerLazyComposites();
  registerPossibleAliases();
  for (const char* space : {"aten", "_weft"}) {
    torch::Library& library = makeLibrary(space, DispatchKey::BackendSelect);
    Rules rules = allRules(library);
    for (const OperatorHandle& op : operatorsIn(space)) {
      const std::string name = shortName(op);
      if (!canBeIntercepted(op)) continue;
      Rule rule = rules.contains(name) ? rules[name]
                  : copiesSizes(op)    ? Rule{recordByProbing}
                                       : Rule();
      library.impl(name.c_str(), torch::CppFunction::makeFromBoxedFunctor(
                                     std::make_unique<Interceptor>(op, std::move(rule))));
    }
  }
}

}  // namespace

void enterLazySizes() {
  static std::once_flag intercepted;
  std::call_once(intercepted, intercept);
  ++open_regions;
}

void leaveLazySizes() { --open_regions; }

}  // namespace weft::aten
