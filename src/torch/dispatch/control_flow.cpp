#include "torch/dispatch/control_flow.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/stack.h>

#include "runtime/record/regions.h"
#include "support/scope_exit.h"
#include "torch/device/device.h"
#include "torch/device/generator.h"
#include "torch/dispatch/call_device.h"
#include "torch/dispatch/lowering.h"
#include "torch/lazy/lazy_tensor.h"

namespace weft::aten {
namespace {

thread_local bool is_in_loop_body = false;

/// A tensor's type and layout, without its storage.
struct TensorForm {
  at::ScalarType type;
  Ints sizes;
  Ints strides;

  explicit TensorForm(const Tensor& tensor)
      : type(tensor.scalar_type()), sizes(tensor.sizes().vec()), strides(stridesLike(tensor)) {}

  bool fits(const TensorForm& other) const { return type == other.type && sizes == other.sizes; }
};

/// One for each tensor that a function returns.
using TensorForms = std::vector<std::optional<TensorForm>>;

/// Records one node. Its operands are the carried and the sliced arguments in row-major order, and
/// then the whole storages of the others, so that a weight is read as it lies.
class FlowRecorder {
 public:
  FlowRecorder(const ControlFlow& flow, Tensors arguments)
      : flow_(flow),
        arguments_(std::move(arguments)),
        builder_(flow, std::ranges::count_if(arguments_, isOperand)) {}

  std::optional<Tensors> run(const char* name, std::initializer_list<TensorFunction> functions) && {
    const DebugModes modes = tracer().modes();
    if (!capabilities().runs_control_flow || modes.blocks || modes.audits || !fitsArguments())
      return std::nullopt;
    const OnDevice on_device = onDeviceOf(arguments_[0]);
    try {
      for (const TensorFunction& function : functions) capture(function);
    } catch (const Uncapturable& refusal) {
      metrics().addCompile(c10::str("following ", name, " on the host", placeOf(host().callSite()),
                                    ": ", refusal.reason()));
      return std::nullopt;
    }
    Tensors results = record(name);
    waiter().afterOperator();
    return results;
  }

 private:
  /// The rest are given to the function as they are. Kernels take a host's number as a scalar.
  static bool isOperand(const Tensor& tensor) { return tensor.defined() && !tensor.is_cpu(); }
  /// A Branch's predicate is an operand like any other, but its functions are not given it.
  size_t hiddenCount() const { return flow_.op == Op::Branch ? 1 : 0; }
  bool isRowMajor(size_t i) const { return i < flow_.carried + flow_.sliced + hiddenCount(); }

  bool fitsArguments() const {
    for (size_t i = 0; i < arguments_.size(); ++i) {
      const Tensor& tensor = arguments_[i];
      if (!isRowMajor(i) && !isOperand(tensor)) continue;
      if (!isPlainValue(tensor) || tensor.device() != arguments_[0].device()) return false;
      if (flow_.isSliced(i) && (tensor.dim() == 0 || tensor.size(0) != flow_.trips)) return false;
    }
    if (arguments_.empty() || !isRowMajor(0)) return false;
    if (flow_.op == Op::Loop) return flow_.trips > 0;
    return arguments_[0].scalar_type() == at::kBool && arguments_[0].numel() == 1;
  }

  /// Its value becomes the next input of the capture.
  Tensor standIn(size_t i) const {
    const Tensor like = flow_.isSliced(i) ? arguments_[i].select(0, 0) : arguments_[i];
    const c10::Storage storage =
        makeStorage(isRowMajor(i) ? like.numel() * like.element_size() : storageOf(like).bytes());
    const Recording recorder(tracer());
    recorder->assign(storageOf(storage), nullptr, DType::U8);
    const Expr value = recorder->contents(storageOf(storage), typeOf(like), like.sizes());
    if (isRowMajor(i)) return tensorLike(like, value);
    recorder->substitutes.emplace(&storageOf(like), &storageOf(storage));
    return tensorOn(storage, like);
  }

  /// Changes with any write to it.
  static uint64_t versionOf(const Tensor& tensor) {
    if (isOperand(tensor)) return storageOf(tensor.storage()).version();
    return tensor.defined() && !tensor.is_inference() ? tensor._version() : 0;
  }

  void capture(const TensorFunction& function) {
    const Capture capture(tracer());
    const ScopeExit leave([outer = is_in_loop_body] { is_in_loop_body = outer; });
    is_in_loop_body |= flow_.op != Op::Branch;
    Tensors stand_ins;
    std::vector<uint64_t> versions;
    for (size_t i = 0; i < arguments_.size(); ++i) {
      stand_ins.push_back(isOperand(arguments_[i]) ? standIn(i) : arguments_[i]);
      versions.push_back(versionOf(stand_ins.back()));
    }
    const Tensors results =
        function({stand_ins.begin() + static_cast<ptrdiff_t>(hiddenCount()), stand_ins.end()});
    if (!std::ranges::equal(stand_ins, versions, {}, versionOf))
      throw Uncapturable("it writes to an argument");
    noteForms(results);

    const Recording recorder(tracer());
    if (capabilities().compiles_whole_graphs && !recorder->trace().calls.empty())
      throw Uncapturable("one of its operators runs on the host");
    std::vector<NodeId> outputs;
    for (const Tensor& result : results) {
      if (result.defined()) outputs.push_back(withoutReshapes(read(result)).id());
    }
    builder_.addRegion(recorder->trace(), outputs);
  }

  void noteForms(const Tensors& results) {
    TensorForms forms;
    for (const Tensor& result : results) {
      if (result.defined() && !isPlainValue(result))
        throw Uncapturable("it returns a tensor that is empty, unusual or on the host");
      forms.push_back(result.defined() ? std::optional(TensorForm(result)) : std::nullopt);
    }
    if (forms.size() < flow_.carried || (flow_.op == Op::While && forms.size() > flow_.carried))
      throw Uncapturable("it does not return one value for each that is carried");
    for (size_t i = 0; i < flow_.carried; ++i) {
      if (!forms[i] || !forms[i]->fits(TensorForm(arguments_[i])))
        throw Uncapturable("a carried value changes its type or its sizes");
    }
    const auto agree = [](const auto& a, const auto& b) { return a && b ? a->fits(*b) : !a && !b; };
    if (!forms_) {
      forms_ = std::move(forms);
    } else if (!std::ranges::equal(*forms_, forms, agree)) {
      throw Uncapturable("its branches return different types or sizes");
    }
  }

  Tensors record(const char* name) {
    const Draws draws = takeDraws(std::nullopt, builder_.drawCount());
    const Recording recorder(tracer(), name);
    std::vector<Expr> operands;
    for (size_t i = 0; i < arguments_.size(); ++i) {
      const Tensor& tensor = arguments_[i];
      if (!isOperand(tensor)) continue;
      operands.push_back(
          isRowMajor(i) ? read(tensor)
                        : recorder->contents(storageOf(tensor), typeOf(tensor), tensor.sizes()));
    }
    const std::vector<Expr> values = builder_.record(*recorder, operands, draws);
    metrics().add(Counter::OpsRecorded);

    Tensors results;
    auto value = values.begin();
    for (std::optional<TensorForm> form : forms_.value_or(TensorForms())) {
      if (form && flow_.isStacked(results.size())) {
        form->sizes.insert(form->sizes.begin(), flow_.trips);
        form->strides = rowMajorStrides(form->sizes);
      }
      results.push_back(form ? tensorOf((value++)->reshape(form->sizes), form->sizes, form->strides)
                             : Tensor());
    }
    return results;
  }

  ControlFlow flow_;
  Tensors arguments_;
  RegionBuilder builder_;
  /// Of the first function's results.
  std::optional<TensorForms> forms_;
};

}  // namespace

Tensors joined(std::initializer_list<at::TensorList> lists) {
  Tensors all;
  for (const at::TensorList list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

bool isInLoopBody() { return is_in_loop_body; }

bool isPlainValue(const Tensor& tensor) {
  return tensor.defined() && isOnDevice(tensor) && !at::isTensorSubclassLike(tensor) &&
         !isLazy(tensor) && tensor.layout() == at::kStrided && !tensor.is_nested() &&
         !tensor.is_neg() && !tensor._is_zerotensor() && elementType(tensor.scalar_type()) &&
         tensor.numel() > 0;
}

std::optional<Tensors> recordLoop(const char* name, const CountedLoop& loop,
                                  const TensorFunction& body) {
  const ControlFlow flow{.op = Op::Loop,
                         .trips = loop.trips,
                         .is_reversed = loop.is_reversed,
                         .carried = loop.carried.size(),
                         .sliced = loop.sliced.size()};
  return FlowRecorder(flow, joined({loop.carried, loop.sliced, loop.invariant})).run(name, {body});
}

Tensors unroll(const CountedLoop& loop, const TensorFunction& body) {
  std::vector<Tensors> slices;
  slices.reserve(loop.sliced.size());
  for (const Tensor& whole : loop.sliced) slices.push_back(whole.unbind());
  Tensors carried = loop.carried;
  std::vector<Tensors> stacked;
  for (int64_t done = 0; done < loop.trips; ++done) {
    const int64_t trip = loop.is_reversed ? loop.trips - 1 - done : done;
    for (const Tensors& each : slices) carried.push_back(each[trip]);
    carried = body(joined({carried, loop.invariant}));
    stacked.resize(carried.size() - loop.carried.size());
    for (Tensors& parts : stacked) parts.resize(loop.trips);
    for (size_t i = 0; i < stacked.size(); ++i) stacked[i][trip] = carried[loop.carried.size() + i];
    carried.resize(loop.carried.size());
  }
  for (const Tensors& parts : stacked)
    carried.push_back(parts[0].defined() ? at::stack(parts) : Tensor());
  return carried;
}

std::optional<Tensors> recordWhile(const Tensors& carried, const Tensors& invariant,
                                   const TensorFunction& body) {
  return FlowRecorder({.op = Op::While, .carried = carried.size()}, joined({carried, invariant}))
      .run("while_loop", {body});
}

std::optional<Tensors> recordBranch(const Tensor& predicate, const Tensors& operands,
                                    const TensorFunction& if_true, const TensorFunction& if_false) {
  return FlowRecorder({.op = Op::Branch}, joined({predicate, operands}))
      .run("cond", {if_true, if_false});
}

}  // namespace weft::aten
