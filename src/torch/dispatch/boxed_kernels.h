#pragma once

#include "torch/dispatch/operator_table.h"

// For kernels that serve many operators, and so take their arguments from the dispatcher's stack.

namespace weft::aten {

using c10::DispatchKey;
using c10::OperatorHandle;
using torch::jit::Stack;

/// The name that an operator shares with its overloads and its in-place form, such as `add`.
inline std::string_view baseName(const OperatorHandle& op) {
  std::string_view name = op.operator_name().name;
  name.remove_prefix(name.rfind(':') + 1);
  if (name.ends_with('_') && !name.ends_with("__")) name.remove_suffix(1);
  return name;
}

/// An empty one if the operator is not listed.
inline OperatorTable::Entry entryOf(const OperatorTable& table, const OperatorHandle& op) {
  const auto found = table.entries().find(shortName(op));
  return found == table.entries().end() ? OperatorTable::Entry() : found->second;
}

inline std::span<c10::IValue> argumentsOn(Stack& stack, const OperatorHandle& op) {
  return std::span(stack).last(op.schema().arguments().size());
}

/// Replaces the arguments by the handler's results. Returns false if there is none, or it declines.
inline bool tryHandler(const OperatorTable::Handler& handler, const OperatorHandle& op,
                       Stack& stack) {
  if (!handler) return false;
  Results results;
  try {
    handler(argumentsOn(stack, op), results);
  } catch (const Declined&) {
    return false;
  }
  torch::jit::drop(stack, op.schema().arguments().size());
  if (op.schema().returns()[0].type()->kind() == c10::TypeKind::ListType) {
    stack.emplace_back(at::TensorList(results));
  } else {
    stack.insert(stack.end(), results.begin(), results.end());
  }
  return true;
}

/// `kernel` takes the operator, the call's dispatch keys and the stack.
template <typename Kernel>
void installKernel(DispatchKey key, const OperatorHandle& op, Kernel kernel) {
  struct Functor final : c10::OperatorKernel {
    explicit Functor(Kernel kernel) : kernel(std::move(kernel)) {}
    void operator()(const OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) const {
      kernel(op, keys, *stack);
    }
    Kernel kernel;
  };
  const std::string& name = op.operator_name().name;
  makeLibrary(name.substr(0, name.find(':')).c_str(), key)
      .impl(shortName(op).c_str(),
            torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Functor>(std::move(kernel))));
}

/// Does with the stack what would have been done without a wrapper.
using NextKernel = c10::function_ref<void()>;

/// Puts `wrapper` before what serves `key` so far. It takes the operator, the stack and that.
template <typename Wrapper>
void wrapKernel(DispatchKey key, const OperatorHandle& op, const Wrapper& wrapper) {
  // Under this key most operators have no kernel, but fall through to the next.
  std::optional<c10::SafeKernelFunction> wrapped;
  if (key != DispatchKey::BackendSelect || op.hasKernelForDispatchKey(key))
    wrapped = op.getComputedKernelForDispatchKey(key);
  const c10::DispatchKeySet later(c10::DispatchKeySet::FULL_AFTER, key);
  auto kernel = [=, wrapper = std::move(wrapper)](const OperatorHandle& called,
                                                  c10::DispatchKeySet keys, Stack& stack) {
    wrapper(called, stack, [&] {
      if (wrapped) return wrapped->callBoxed(called, keys, &stack);
      called.redispatchBoxed(keys & later, &stack);
    });
  };
  installKernel(key, op, std::move(kernel));
}

}  // namespace weft::aten
