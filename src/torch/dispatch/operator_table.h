#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "torch/dispatch/elementwise.h"

namespace weft::aten {

using Arguments = c10::ArrayRef<c10::IValue>;
using Results = c10::SmallVector<Tensor, 3>;

namespace detail {

/// Absent tensors arrive undefined, and lists as vectors.
template <typename T>
decltype(auto) unbox(const c10::IValue& value) {
  if constexpr (std::same_as<T, Tensor>) {
    static const Tensor absent;
    return value.isNone() ? absent : value.toTensor();
  } else if constexpr (std::same_as<T, c10::IValue>) {
    return value;
  } else if constexpr (std::same_as<T, Operand>) {
    return Operand(value);
  } else if constexpr (std::same_as<T, Ints>) {
    return value.isNone() ? Ints() : value.isInt() ? Ints{value.toInt()} : value.toIntVector();
  } else {
    return value.to<T>();
  }
}

template <typename Signature>
struct Unboxer;

template <typename Result, typename... Parameters>
struct Unboxer<std::function<Result(Parameters...)>> {
  template <typename Function>
  static void call(const Function& function, Arguments arguments, Results& results) {
    auto result = [&]<size_t... I>(std::index_sequence<I...>) {
      return function(unbox<std::remove_cvref_t<Parameters>>(arguments[I])...);
    }(std::index_sequence_for<Parameters...>());
    if constexpr (std::same_as<Result, Results>) {
      results = std::move(result);
    } else {
      results.push_back(std::move(result));
    }
  }
};

}  // namespace detail

/// Says how the device handles each ATen operator. The in-place and `out=` forms of an operator
/// that is listed here follow from its schema. One that is not listed is a library call.
class OperatorTable {
 public:
  using Handler = std::function<void(Arguments, Results&)>;
  struct Entry {
    Handler composition;
    bool (*is_composed)(Arguments) = nullptr;
    Handler lowering;
    bool (*is_lowered)(Arguments) = nullptr;
    void (*prelude)(Arguments) = nullptr;
    void (*postlude)(Arguments) = nullptr;
    Handler shape_rule;
    bool checks_data = false;
    bool fallible = true;
  };
  using Names = std::initializer_list<const char*>;

  explicit OperatorTable(torch::Library& library) : library_(library) {}

  /// `function` takes the leading arguments of the schema, and returns a Tensor or Results.
  template <typename Function>
  void lower(Names names, const Function& function) {
    for (const char* name : names) entries_[name].lowering = boxed(function);
  }
  template <typename Function>
  void lower(const char* name, const Function& function) {
    lower({name}, function);
  }

  /// For a lowering that calls `check`, whose error names the user's line. Finding that takes time.
  template <typename Function>
  void lowerChecked(Names names, Function function) {
    lower(names, function);
    for (const char* name : names) entries_[name].checks_data = true;
  }

  /// For a lowering that declines in the common case: declining costs an exception.
  template <typename Function>
  void lowerIf(const char* name, bool (*applies)(Arguments), Function function) {
    lower(name, function);
    entries_[name].is_lowered = applies;
  }

  /// `function` is tried first, where `applies` holds. It calls other operators, and so may wait.
  template <typename Function>
  void compose(const char* name, Function function, bool (*applies)(Arguments) = nullptr) {
    entries_[name].composition = boxed(function);
    entries_[name].is_composed = applies;
  }

  /// `function` runs before the operator is recorded, and so may flush.
  void prelude(const char* name, void (*function)(Arguments)) { entries_[name].prelude = function; }
  /// The same afterwards, for one whose lowering looks at how its operands were made.
  void postlude(const char* name, void (*function)(Arguments)) {
    entries_[name].postlude = function;
  }

  /// `function` returns new tensors like the operator's results, or declines. The operator then
  /// becomes a library call inside the graph.
  template <typename Function>
  void shapeRule(const char* name, Function function) {
    entries_[name].shape_rule = boxed(function);
  }
  /// Promises that the library call cannot fail once its shape rule has passed, if all its tensors
  /// have one float type.
  void cannotFailOnFloats(Names names) {
    for (const char* name : names) entries_[name].fallible = false;
  }

  /// For an operator that records nothing, or that has to wait: an ordinary kernel.
  torch::Library& library() { return library_; }
  const std::map<std::string, Entry>& entries() const { return entries_; }

 private:
  template <typename Function>
  static Handler boxed(const Function& given) {
    return [function = std::decay_t<Function>(given)](Arguments arguments, Results& results) {
      detail::Unboxer<decltype(std::function(function))>::call(function, arguments, results);
    };
  }

  torch::Library& library_;
  std::map<std::string, Entry> entries_;
};

/// Records a lowering that no one operator stands for, under `name`. It may check, and must not
/// decline.
Tensor recordAs(const char* name, c10::function_ref<Tensor()> lowering);

std::vector<c10::OperatorHandle> operatorsIn(std::string_view space);
/// Such as `add.Tensor`.
std::string shortName(const c10::OperatorHandle& op);
torch::Library& makeLibrary(const char* space, c10::DispatchKey key);

/// Gives the dispatcher a kernel for every operator.
void registerOperators();
void registerAutocast();

/// Makes each way of getting one of `torch.ao`'s quantized tensors on the device an error that says
/// what to use instead.
void refuseQuantizedTensors();

/// Gives the dispatcher a kernel for every operator on sparse tensors. Those are PyTorch's own
/// classes, whose indices and values are ordinary tensors on the device.
void registerSparseTensors();

}  // namespace weft::aten
