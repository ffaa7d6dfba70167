#include <ATen/EmptyTensor.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/util/ScopeExit.h>

#include "torch/device/device.h"
#include "torch/device/selection.h"
#include "torch/library/call.h"
#include "torch/library/streams.h"

namespace weft::aten {
namespace {

/// PyTorch starts no team for so little.
constexpr size_t kMaxBriefBytes = size_t{64} << 10;

bool hasSameLayout(const at::Tensor& a, const at::Tensor& b) {
  for (int64_t d = 0; d < a.dim(); ++d) {
    if (a.size(d) > 1 && a.stride(d) != b.stride(d)) return false;
  }
  return a.storage_offset() == b.storage_offset() && a.is_conj() == b.is_conj() &&
         a.is_neg() == b.is_neg();
}

/// Holds library tensors only, whose storages are bound to memory while it runs.
class DeferredCall final : public LibraryCall {
 public:
  struct Result {
    /// Its place among the operator's returns.
    size_t position;
    /// What the shape rule promised. It is the `out=` argument too, if there is one.
    at::Tensor promised;
  };

  DeferredCall(c10::OperatorHandle op, torch::jit::Stack arguments,
               std::vector<c10::Storage> inputs, std::vector<Result> results, std::string origin)
      : op_(std::move(op)),
        arguments_(std::move(arguments)),
        inputs_(std::move(inputs)),
        results_(std::move(results)),
        origin_(std::move(origin)) {}

  void run(std::span<const Memory> arguments, std::span<Memory> results) override {
    const OnDeviceStream on_stream;
    call(arguments, results);
  }

  bool isBrief() const override {
    size_t bytes = 0;
    for (const c10::Storage& input : inputs_) bytes += input.nbytes();
    for (const Result& result : results_) bytes += result.promised.nbytes();
    return bytes < kMaxBriefBytes;
  }

  std::string signature() const override { return backend().signatureOf(op_, arguments_, inputs_); }

  bool capture(void* stream, std::span<const Memory> arguments,
               std::span<Memory> results) override {
    return backend().capture(stream, [&] { call(arguments, results); });
  }

 private:
  void call(std::span<const Memory> arguments, std::span<Memory> results) {
    // On the program's thread, its modes and its autocast have had their turn already.
    const c10::impl::ForceDispatchKeyGuard plain(c10::default_included_set,
                                                 c10::default_excluded_set | c10::python_ks);
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    const auto unbind = c10::make_scope_exit([&] {
      for (const c10::Storage& input : inputs_) bindStorage(input, nullptr);
      for (const Result& result : results_) bindStorage(result.promised.storage(), nullptr);
    });
    for (size_t i = 0; i < inputs_.size(); ++i) bindStorage(inputs_[i], arguments[i]);
    for (size_t i = 0; i < results_.size(); ++i)
      bindStorage(results_[i].promised.storage(), results[i]);

    torch::jit::Stack stack = arguments_;
    // A kernel may restride its `out=` tensor, so it gets a copy of the promise. The copy must
    // outlive the call: PyTorch 2.11 drops the arguments before it returns references to them.
    std::vector<at::Tensor> outs;
    for (const Result& result : results_) {
      outs.push_back(tensorOn(result.promised.storage(), result.promised));
      std::ranges::replace_if(
          stack,
          [&](const c10::IValue& value) {
            return value.isTensor() && value.toTensor().is_same(result.promised);
          },
          outs.back());
    }
    try {
      callLibrary(op_, stack);
    } catch (c10::Error& error) {
      if (!origin_.empty()) error.add_context(origin_);
      throw;
    }
    outs.clear();
    for (size_t i = 0; i < results_.size(); ++i) {
      results[i] = conform(std::move(stack[results_[i].position]).toTensor(), results_[i].promised,
                           std::move(results[i]));
    }
  }

  /// Checks a real result against the rule, and returns its memory in the promised layout.
  Memory conform(at::Tensor real, const at::Tensor& promised, Memory preallocated) const {
    if (!real.defined() || real.sizes() != promised.sizes() || real.dtype() != promised.dtype()) {
      throw InternalError(c10::str(op_.operator_name().name,
                                   " broke its shape rule, which promised ", promised.dtype(),
                                   promised.sizes()));
    }
    if (hasSameLayout(real, promised)) {
      if (preallocated && real.const_data_ptr() == preallocated.get()) return preallocated;
      c10::Storage storage = real.storage();
      real.reset();
      return takeMemory(std::move(storage));
    }
    Memory memory = deviceMemory().allocate(static_cast<int64_t>(at::detail::computeStorageNbytes(
        promised.sizes(), promised.strides(), promised.itemsize())));
    libraryTensor(promised, memory).copy_(real);
    return memory;
  }

  c10::OperatorHandle op_;
  torch::jit::Stack arguments_;
  std::vector<c10::Storage> inputs_;
  std::vector<Result> results_;
  std::string origin_;
};

/// A result's node has the tensor's own shape where it can, so that reading it needs no view.
Ints nodeSizes(const at::Tensor& tensor, DType type) {
  const int64_t count = storageOf(tensor).bytes() / byteSize(type);
  return tensor.is_contiguous() && count == tensor.numel() ? tensor.sizes().vec() : Ints{count};
}

void record(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> inputs,
            c10::ArrayRef<at::Tensor> results, bool results_are_arguments, Fallible fallible) {
  Mirror mirror;
  for (size_t i = 0; i < inputs.size(); ++i) checkDevices(op.schema(), i, inputs[i]);
  torch::jit::Stack arguments = mirror.snapshot(inputs);
  std::vector<DeferredCall::Result> promises;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results[i].defined()) continue;
    const at::Tensor promised = libraryTensor(results[i]);
    if (results_are_arguments) arguments.emplace_back(promised);
    if (promised.numel() > 0) promises.push_back({i, promised});
  }
  if (promises.empty()) return;
  checkDataFor(op, inputs);

  std::string origin = fallible == Fallible::Yes ? describeOrigin(op.operator_name().name) : "";
  const Recording recorder(tracer(), op.operator_name().name.c_str());
  std::vector<NodeId> operands;
  std::vector<c10::Storage> storages;
  for (const auto& [tensor, library] : mirror.entries()) {
    if (library.nbytes() == 0) continue;
    const DType type = carrierType(tensor.scalar_type());
    operands.push_back(recorder->contents(storageOf(tensor.storage()), type, tensor.sizes()).id());
    storages.push_back(library);
  }
  const NodeId call =
      recorder->call(op.operator_name().name,
                     std::make_unique<DeferredCall>(op, std::move(arguments), std::move(storages),
                                                    promises, std::move(origin)),
                     operands, fallible == Fallible::Yes);
  for (const DeferredCall::Result& promise : promises) {
    const at::Tensor& tensor = results[promise.position];
    const DType type = carrierType(tensor.scalar_type());
    recorder->assign(storageOf(tensor.storage()),
                     recorder->result(call, type, nodeSizes(tensor, type), results_are_arguments));
  }
  metrics().add(Counter::OpsRecorded);
}

}  // namespace

void deferCall(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
               c10::ArrayRef<at::Tensor> results, Fallible fallible) {
  record(op, arguments, results, false, fallible);
}

void deferOutCall(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
                  size_t out_count, Fallible fallible) {
  const size_t input_count = arguments.size() - out_count;
  std::vector<at::Tensor> results;
  for (const c10::IValue& out : arguments.slice(input_count)) results.push_back(out.toTensor());
  torch::jit::Stack inputs = arguments.slice(0, input_count).vec();
  // Integers become the default float type, which may be another by the time that the call runs.
  if (op.hasTag(at::Tag::pointwise) && results[0].is_floating_point()) {
    for (c10::IValue& input : inputs) {
      input = mapTensors(input, [&](const at::Tensor& tensor) {
        const bool promotes =
            isOnDevice(tensor) && !tensor.is_floating_point() && !tensor.is_complex();
        return promotes ? tensor.to(results[0].scalar_type()) : tensor;
      });
    }
  }
  record(op, inputs, results, true, fallible);
}

}  // namespace weft::aten
