#include "torch/lazy/interception.h"

#include <ATen/ScalarOps.h>

#include <set>

#include "torch/device/device.h"
#include "torch/dispatch/call_device.h"
#include "torch/lazy/possible_aliases.h"
#include "torch/lazy/postpone.h"
#include "torch/lazy/rules.h"
#include "torch/lazy/size_node.h"
#include "torch/library/mirror.h"
#include "torch/sparse/parts.h"

namespace weft::aten {
namespace {

/// A region covers one thread.
thread_local int open_regions = 0;

/// PyTorch composes these of other operators, and passes lazy tensors on.
const std::set<std::string_view> kPassingTensorsOn{"_sparse_coo_tensor_with_dims_and_tensors",
                                                   "detach",
                                                   "index_put",
                                                   "index_put_",
                                                   "masked_scatter",
                                                   "split.Tensor",
                                                   "squeeze",
                                                   "squeeze.dim",
                                                   "squeeze.dims",
                                                   "t",
                                                   "transpose.int",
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

void makeConcrete(c10::IValue& argument, bool settles) {
  if (holdsSymbol(argument)) argument = withoutSymbols(argument);
  argument = mapTensors(argument, [&](const Tensor& tensor) {
    if (settles) settle(tensor);
    const c10::IValue symbol = symbolBehind(tensor);
    return symbol.isNone() ? tensor
                           : at::native::wrapped_scalar_tensor(withoutSymbols(symbol).toScalar());
  });
}

/// Null if the operator has no way to take symbols.
OperatorTable::Handler symbolicHandler(const OperatorHandle& op,
                                       const OperatorTable::Entry& entry) {
  if (!entry.composition && !entry.shape_rule && !copiesSizes(op)) return nullptr;
  return [op, entry](Arguments arguments, Results& results) {
    const OnDeviceOfCall on_device(arguments);
    require(!tracer().isCapturing() && !on_device.spansDevices());
    if (entry.composition && (entry.is_composed == nullptr || entry.is_composed(arguments)))
      return entry.composition(arguments, results);
    results = postpone(op, arguments, [&](const SymbolicCall& call) {
      if (!entry.shape_rule) return probedResults(call);
      Results promised;
      entry.shape_rule(arguments, promised);
      return promised;
    });
  };
}

/// Stands before the kernels of every device, since any operator may be given a symbol.
class Interceptor {
 public:
  Interceptor(const OperatorHandle& op, const OperatorTable::Entry& entry)
      : handler_(symbolicHandler(op, entry)),
        counts_(countingTestOf(op)),
        passes_tensors_on_(kPassingTensorsOn.contains(shortName(op))) {}

  void operator()(const OperatorHandle& op, Stack& stack, NextKernel next) const {
    const std::vector<Tensor> targets = targetsToPassOn(op, stack);
    if (!handles(op, stack)) next();
    for (const Tensor& target : targets) passOnWrite(target);
  }

 private:
  /// If not, the arguments are left as the next kernel can take them.
  bool handles(const OperatorHandle& op, Stack& stack) const {
    if (nestedDevice() != nullptr) return false;
    const std::span arguments = argumentsOn(stack, op);
    // All are looked at, since looking settles those that need no wait.
    const bool has_symbols = std::ranges::count_if(arguments, hasSymbols) > 0;
    if (!has_symbols && (counts_ == nullptr || open_regions == 0 || !counts_(arguments)))
      return false;
    // The kernels of sparse tensors take them apart, and call operators on the parts.
    const bool is_sparse = std::ranges::any_of(
        arguments, [](const c10::IValue& value) { return anyTensor(value, isSparse); });
    if (!is_sparse && tryHandler(handler_, op, stack)) return true;
    for (c10::IValue& argument : arguments)
      makeConcrete(argument, !is_sparse && !passes_tensors_on_);
    return false;
  }

  OperatorTable::Handler handler_;
  CountingTest counts_;
  bool passes_tensors_on_;
};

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
  OperatorTable table(makeLibrary("aten", DispatchKey::BackendSelect));
  addLazyViews(table);
  addCountingOperators(table);
  for (const char* space : {"aten", "_weft"}) {
    for (const OperatorHandle& op : operatorsIn(space)) {
      if (canBeIntercepted(op))
        wrapKernel(DispatchKey::BackendSelect, op, Interceptor(op, entryOf(table, op)));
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
