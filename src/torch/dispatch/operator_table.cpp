#include "torch/dispatch/operator_table.h"

#include <c10/util/ScopeExit.h>

#include "torch/device/device.h"
#include "torch/dispatch/boxed_kernels.h"
#include "torch/dispatch/call_device.h"
#include "torch/dispatch/eager_reference.h"
#include "torch/library/call.h"
#include "torch/library/wider_types.h"
#include "torch/nested/registration.h"
#include "torch/ops/copies.h"
#include "torch/ops/families.h"

namespace weft::aten {
namespace {

/// For a structured operator, PyTorch's kernel under this key runs the shape rule, allocates the
/// results on the arguments' device, and calls the `out=` form.
constexpr DispatchKey kStructuredKey = DispatchKey::CompositeExplicitAutogradNonFunctional;
constexpr DispatchKey kCompositeKey = DispatchKey::CompositeExplicitAutograd;

/// An operator in its plain form, and the ways to record it.
struct Family {
  OperatorHandle op;
  OperatorTable::Entry entry;
  bool is_structured;
  /// PyTorch composes it of other operators, which keeps a declined call in the graph.
  bool is_composite =
      op.hasKernelForDispatchKey(kCompositeKey) && !op.hasKernelForDispatchKey(DispatchKey::CPU);
  std::string name = op.operator_name().name;

  Fallible fallibility(Arguments arguments) const {
    if (entry.fallible) return Fallible::Yes;
    const at::ScalarType type = arguments[0].toTensor().scalar_type();
    // A call that may fail has to wait for the verdicts of earlier checks.
    const bool is_narrow =
        libraryTraits().covers_narrow_floats && (type == at::kBFloat16 || type == at::kHalf);
    if (type != at::kFloat && type != at::kDouble && !is_narrow) return Fallible::Yes;
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (!arguments[i].isTensor() || !arguments[i].toTensor().defined()) continue;
      const at::ScalarType other = arguments[i].toTensor().scalar_type();
      const std::string& role = op.schema().arguments()[i].name();
      const bool may_be_wide = is_narrow && (role == "logsumexp" || role == "attn_mask");
      if (other != type && (!may_be_wide || other != at::kFloat)) return Fallible::Yes;
    }
    return Fallible::No;
  }

  /// Returns false if the operator has to run at once.
  bool record(Arguments arguments, Results& results) const;
};

/// The structured operator whose shape rule this thread is running.
thread_local const Family* being_shaped = nullptr;

bool accepts(const OperatorTable::Handler& handler, Arguments arguments, Results& results) {
  try {
    handler(arguments, results);
    return true;
  } catch (const Declined&) {
    return false;
  } catch (const EmptyValue&) {
    return false;
  }
}

bool Family::record(Arguments arguments, Results& results) const {
  if (entry.composition && (entry.is_composed == nullptr || entry.is_composed(arguments)) &&
      accepts(entry.composition, arguments, results)) {
    return true;
  }
  if (entry.prelude != nullptr) entry.prelude(arguments);
  if (entry.lowering && (entry.is_lowered == nullptr || entry.is_lowered(arguments))) {
    const bool audits = tracer().modes().audits;
    std::string origin = entry.checks_data || audits ? describeOrigin(name) : std::string();
    const Recording recording(tracer(), name.c_str());
    std::optional<ReferenceRecorder> reference;
    if (audits) reference.emplace(op, arguments, origin);
    if (entry.checks_data) recording->setOrigin(std::move(origin));
    if (accepts(entry.lowering, arguments, results)) {
      if (reference) reference->finish(results);
      metrics().add(Counter::OpsRecorded);
      return true;
    }
  }
  if (entry.shape_rule && accepts(entry.shape_rule, arguments, results)) {
    const Fallible fallible = fallibility(arguments);
    if (!mayBeDeferred(op, arguments, results, fallible)) return false;
    deferCall(op, arguments, results, fallible);
    return true;
  }
  if (!is_structured) return false;
  for (size_t i = 0; i < arguments.size(); ++i) checkDevices(op.schema(), i, arguments[i]);
  Stack stack(arguments.begin(), arguments.end());
  const auto restore =
      c10::make_scope_exit([outer = std::exchange(being_shaped, this)] { being_shaped = outer; });
  op.callBoxedForDispatchKey(kStructuredKey, stack);
  for (c10::IValue& result : stack) results.push_back(std::move(result).toTensor());
  return true;
}

void replaceArguments(Stack& stack, size_t count, Results& results) {
  torch::jit::drop(stack, count);
  for (Tensor& result : results) stack.emplace_back(std::move(result));
}

class PlainKernel final : public c10::OperatorKernel {
 public:
  explicit PlainKernel(const Family& family) : family_(family) {}

  void operator()(const OperatorHandle& op, c10::DispatchKeySet /*keys*/, Stack* stack) const {
    const Arguments arguments = torch::jit::last(*stack, count_);
    const OnDeviceOfCall on_device(op.schema(), *stack);
    Results results;
    if (family_.record(arguments, results)) {
      if (family_.entry.postlude != nullptr) family_.entry.postlude(arguments);
      replaceArguments(*stack, count_, results);
      waiter().afterOperator();
    } else if (family_.is_composite && !family_.entry.shape_rule) {
      op.callBoxedForDispatchKey(kCompositeKey, *stack);
    } else {
      callAtOnce(op, stack);
    }
  }

 private:
  const Family& family_;
  size_t count_ = family_.op.schema().arguments().size();
};

/// An in-place or `out=` form: the plain form, and then a write, which costs no copy. Anything that
/// eager would refuse, warn about or treat specially is left to eager.
class WritingKernel final : public c10::OperatorKernel {
 public:
  WritingKernel(const Family& family, size_t out_count) : family_(family), out_count_(out_count) {}

  void operator()(const OperatorHandle& op, c10::DispatchKeySet /*keys*/, Stack* stack) const {
    const size_t count = input_count_ + out_count_;
    const Arguments arguments = torch::jit::last(*stack, count);
    const OnDeviceOfCall on_device(op.schema(), *stack);
    const Arguments inputs = arguments.slice(0, input_count_);
    Results targets;
    for (const c10::IValue& target :
         out_count_ > 0 ? arguments.slice(input_count_) : inputs.slice(0, 1)) {
      targets.push_back(target.toTensor());
    }
    const bool is_shaped = being_shaped == &family_ && out_count_ > 0;
    if (is_shaped && mayBeDeferred(family_.op, inputs, targets, family_.fallibility(inputs))) {
      deferOutCall(op, arguments, out_count_, family_.fallibility(inputs));
    } else if (is_shaped || !recordInto(targets, inputs)) {
      callAtOnce(op, stack);
      return;
    }
    replaceArguments(*stack, count, targets);
    waiter().afterOperator();
  }

 private:
  bool recordInto(const Results& targets, Arguments inputs) const {
    for (const Tensor& target : targets) {
      const auto conflicts = [&](const c10::IValue& input) { return conflict(target, input); };
      if (!isOnDevice(target) || hasInternalOverlap(target) ||
          std::ranges::any_of(inputs.slice(out_count_ > 0 ? 0 : 1), conflicts)) {
        return false;
      }
    }
    Results results;
    std::optional<InPlace> in_place;
    if (is_pointwise_ && out_count_ == 0 && !tracer().modes().audits)
      in_place.emplace(inputs[0].toTensor());
    if (!family_.record(inputs, results)) return false;
    if (in_place && in_place->is_written) return true;
    for (size_t i = 0; i < targets.size(); ++i) {
      if (!fits(results[i], targets[i])) return false;
    }
    for (size_t i = 0; i < targets.size(); ++i) store(targets[i], results[i]);
    return true;
  }

  /// A pointwise operator may write exactly over an input. Others may not overlap one, and an empty
  /// target that is an input may not be resized.
  bool conflict(const Tensor& target, const c10::IValue& input) const {
    bool found = false;
    forEachTensor(input, [&](const Tensor& source) {
      found |= isOnDevice(source) && source.is_alias_of(target) &&
               (!is_pointwise_ || target.numel() == 0 || !canWriteWhileReading(target, source));
    });
    return found;
  }

  bool fits(const Tensor& result, const Tensor& target) const {
    const bool casts = is_pointwise_ && out_count_ == 0 &&
                       c10::canCast(result.scalar_type(), target.scalar_type());
    return result.defined() && (casts || result.dtype() == target.dtype()) &&
           (result.sizes() == target.sizes() || (out_count_ > 0 && target.numel() == 0));
  }

  static void store(const Tensor& target, const Tensor& result) {
    if (target.sizes() != result.sizes()) {
      target.resize_(result.sizes());
      target.unsafeGetTensorImpl()->set_sizes_and_strides(result.sizes(), result.strides());
    }
    copyOnDevice(target, result);
  }

  const Family& family_;
  size_t out_count_;
  size_t input_count_ = family_.op.schema().arguments().size();
  bool is_pointwise_ = family_.op.hasTag(at::Tag::pointwise);
};

size_t outCount(const c10::FunctionSchema& schema) {
  return std::ranges::count_if(schema.arguments(), &c10::Argument::is_out);
}

bool takesSameInputs(const c10::FunctionSchema& plain, const c10::FunctionSchema& form) {
  const auto& inputs = plain.arguments();
  return form.arguments().size() == inputs.size() + outCount(form) &&
         form.returns().size() == plain.returns().size() &&
         std::equal(inputs.begin(), inputs.end(), form.arguments().begin(),
                    [](const auto& a, const auto& b) { return *a.type() == *b.type(); });
}

class Registrar {
 public:
  explicit Registrar(torch::Library& library) : library_(library) {
    for (const OperatorHandle& op : operatorsIn("aten"))
      overloads_.emplace(op.operator_name().name, op);
  }

  void run(std::map<std::string, OperatorTable::Entry> entries) {
    for (const auto& [name, op] : overloads_) {
      auto entry = entries.extract(shortName(op));
      const bool is_structured = !op.schema().is_mutable() &&
                                 op.hasKernelForDispatchKey(kStructuredKey) &&
                                 op.hasKernelForDispatchKey(DispatchKey::CPU);
      if (!entry && !is_structured) continue;
      // Kernels live until the process ends.
      add(*new Family{op, entry ? std::move(entry.mapped()) : OperatorTable::Entry(),
                      is_structured});
    }
    if (!entries.empty()) throw InternalError("PyTorch has no operator " + entries.begin()->first);
  }

 private:
  void add(const Family& family) {
    install(family.op, std::make_unique<PlainKernel>(family));
    if (family.op.schema().is_mutable()) return;
    for (const std::string& name : {family.name, family.name + '_'}) {
      for (auto [at, end] = overloads_.equal_range(name); at != end; ++at) {
        const OperatorHandle& form = at->second;
        // A form with no CPU kernel of its own is composed of ones that have.
        if (form.schema().is_mutable() && form.hasKernelForDispatchKey(DispatchKey::CPU) &&
            takesSameInputs(family.op.schema(), form.schema())) {
          install(form, std::make_unique<WritingKernel>(family, outCount(form.schema())));
        }
      }
    }
  }

  template <typename Kernel>
  void install(const OperatorHandle& op, std::unique_ptr<Kernel> kernel) {
    if (op.hasKernelForDispatchKey(DispatchKey::PrivateUse1)) return;
    library_.impl(shortName(op).c_str(),
                  torch::CppFunction::makeFromBoxedFunctor(std::move(kernel)));
  }

  torch::Library& library_;
  std::multimap<std::string, OperatorHandle> overloads_;
};

}  // namespace

Tensor recordAs(const char* name, c10::function_ref<Tensor()> lowering) {
  const std::string origin = describeOrigin(name);
  const Recording recording(tracer(), name);
  recording->setOrigin(origin);
  metrics().add(Counter::OpsRecorded);
  return lowering();
}

std::vector<OperatorHandle> operatorsIn(std::string_view space) {
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  std::vector<OperatorHandle> operators;
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const std::optional<OperatorHandle> op = dispatcher.findSchema(name);
    if (op && name.getNamespace() == space) operators.push_back(*op);
  }
  return operators;
}

std::string shortName(const OperatorHandle& op) {
  const std::string name = c10::toString(op.operator_name());
  return name.substr(name.rfind(':') + 1);
}

torch::Library& makeLibrary(const char* space, DispatchKey key) {
  // Never destroyed, so that kernels stay registered while the process winds down.
  return *new torch::Library(torch::Library::IMPL, space, key, __FILE__, __LINE__);
}

void registerOperators() {
  OperatorTable table(makeLibrary("aten", DispatchKey::PrivateUse1));
  for (const auto add :
       {addActivations,    addAttention, addBatchNorm,         addProducts,  addConvolutions,
        addCopies,         addCreation,  addEmbeddings,        addGroupNorm, addIndexing,
        addInterpolation,  addJoins,     addLayerNorm,         addLosses,    addMasks,
        addPointwise,      addPooling,   addQuantizedProducts, addRandom,    addRecurrent,
        addReductions,     addSoftmax,   addSorting,           addViews,     addRecurrentLayers,
        addPackedSequences}) {
    add(table);
  }
  addWiderTypes(table);
  Registrar(table.library()).run(table.entries());
  makeLibrary("_", DispatchKey::PrivateUse1)
      .fallback(torch::CppFunction::makeFromBoxedFunction<callAtOnce>());
  registerSparseTensors();
  registerNestedTensors();
  refuseQuantizedTensors();
}

}  // namespace weft::aten
