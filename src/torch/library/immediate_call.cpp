#include <ATen/TensorIterator.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/util/ScopeExit.h>

#include "torch/device/device.h"
#include "torch/device/generator.h"
#include "torch/device/selection.h"
#include "torch/dispatch/call_device.h"
#include "torch/library/call.h"
#include "torch/library/streams.h"
#include "torch/sparse/parts.h"

namespace weft::aten {
namespace {

bool takesGenerator(const c10::Argument& argument) {
  const auto optional = argument.type()->cast<c10::OptionalType>();
  return (optional ? optional->getElementType() : argument.type())->kind() ==
         c10::TypeKind::GeneratorType;
}

/// One run of an operator for which there is no shape rule.
class ImmediateCall {
 public:
  explicit ImmediateCall(const c10::OperatorHandle& op) : op_(op) {}

  void run(torch::jit::Stack& stack) {
    const std::string& name = op_.operator_name().name;
    if (tracer().isCapturing()) throw Uncapturable(name + " has to run at once");
    const size_t count = op_.schema().arguments().size();
    const OnDeviceOfCall on_device(op_.schema(), stack);
    openDevice();
    const OnDeviceStream on_stream;
    torch::jit::Stack library;
    for (size_t i = 0; i < count; ++i)
      library.push_back(toLibrary(i, torch::jit::peek(stack, i, count)));
    if (libraryTraits().asserts_on_bad_data && checkDataFor(op_, torch::jit::last(stack, count)))
      waiter().synchronize({FlushCause::ImmediateOperator, name});
    const int64_t bytes = bindMemory();
    if (!sparse_arguments_.empty() && at::GradMode::is_enabled()) announceGradients();

    const auto call = [&] {
      const auto span = host().span("call", name);
      const auto charge = c10::make_scope_exit(
          [&, start = Clock::now()] { metrics().libraryCost(name).add(Clock::now() - start); });
      if (sparse_arguments_.empty() && !asks_for_sparse_) {
        callLibrary(op_, library);
      } else {
        const at::AutoDispatchBelowADInplaceOrView below_autograd;
        for (const Argument& argument : sparse_arguments_) checkBounds(argument.library);
        callSparseLibrary(op_, library);
      }
    };
    // Large work belongs on the executor's team of threads. Operators from outside ATen may need
    // this thread's state, or Python.
    if (isLibraryOnHost() && bytes > kSerialBytes && name.starts_with("aten::")) {
      waiter().runOnExecutor(call);
    } else {
      call();
    }

    adoptResizes();
    for (const auto& [tensor, mirror, is_written] : sparse_arguments_) {
      if (is_written) setParts(tensor, mirror, partsOnDevice(mirror));
    }
    torch::jit::drop(stack, count);
    for (c10::IValue& result : library) {
      stack.push_back(
          mapTensors(result, [&](const at::Tensor& tensor) { return toDevice(tensor); }));
    }
    // With these gone, a result's memory can be taken instead of copied.
    library.clear();
    arguments_.clear();
    sparse_arguments_.clear();
    mirror_ = {};
    const Recording recorder(tracer());
    for (auto& [tensor, storage] : results_) {
      if (storage.nbytes() == 0) continue;
      recorder->assign(storageOf(tensor.storage()), takeMemory(std::move(storage)),
                       carrierType(tensor.scalar_type()));
    }
  }

 private:
  static constexpr int64_t kSerialBytes = at::internal::GRAIN_SIZE * sizeof(float);

  struct Argument {
    at::Tensor device;
    at::Tensor library;
    bool is_written;
  };

  c10::IValue toLibrary(size_t position, const c10::IValue& value) {
    const c10::Argument& argument = op_.schema().arguments()[position];
    if (value.isDevice() && value.toDevice().type() == kDeviceType) return libraryDevice();
    asks_for_sparse_ |=
        argument.name() == "layout" && value.isInt() && value.toLayout() != at::kStrided;
    if (takesGenerator(argument)) return libraryGenerator(value.toOptional<at::Generator>());
    checkDevices(op_.schema(), position, value);
    return mapTensors(value, [&](const at::Tensor& tensor) {
      return isOnDevice(tensor) ? mirrorOf(tensor, isWritten(argument)) : tensor;
    });
  }

  at::Tensor mirrorOf(const at::Tensor& tensor, bool is_written) {
    std::vector<Argument>& known = isSparse(tensor) ? sparse_arguments_ : arguments_;
    // Kernels recognise an in-place call by the identity of its tensors.
    const auto seen = std::ranges::find_if(
        known, [&](const Argument& other) { return other.device.is_same(tensor); });
    at::Tensor library = seen == known.end() ? at::Tensor() : seen->library;
    if (isSparse(tensor)) {
      std::vector<at::Tensor> parts = partsOf(tensor);
      for (at::Tensor& part : parts) part = mirrorOf(part, is_written);
      if (!library.defined()) library = sparseLike(tensor, parts);
    } else if (!library.defined()) {
      library = mirror_(tensor);
    }
    known.push_back({tensor, library, is_written});
    return library;
  }

  /// A sparse kernel may keep what its gradient needs only if an argument asks for one.
  void announceGradients() const {
    for (const auto* known : {&arguments_, &sparse_arguments_}) {
      for (const auto& [tensor, library, is_written] : *known) {
        if (tensor.requires_grad() && !is_written && !library.is_inference())
          library.set_requires_grad(true);
      }
    }
  }

  int64_t bindMemory() {
    int64_t bytes = 0;
    std::optional<Sync> sync;
    // Written storages go first: sharing is judged before this call adds to it.
    for (const bool written : {true, false}) {
      for (const auto& [tensor, library] : mirror_.entries()) {
        Storage& storage = storageOf(tensor.storage());
        if (storage.bytes() == 0 || writesTo(tensor) != written) continue;
        bytes += storage.bytes();
        if (!storage.hasValue() && (written || !storage.awaitsFiller())) {
          // So an operator that only fills a new tensor waits for nothing.
          bindStorage(library, giveZeros(storage));
          continue;
        }
        if (!sync)
          sync.emplace(tracer(), Reason(FlushCause::ImmediateOperator, op_.operator_name().name));
        bindStorage(library, written ? waiter().fetchForWriting(storage, *sync)
                                     : waiter().fetch(storage, *sync));
      }
    }
    return bytes;
  }

  static Memory giveZeros(Storage& storage) {
    Memory memory = deviceMemory().allocateZeros(storage.bytes());
    Recording(tracer())->assign(storage, memory, DType::U8);
    return memory;
  }

  bool writesTo(const at::Tensor& tensor) const {
    return std::ranges::any_of(arguments_, [&](const Argument& argument) {
      return argument.is_written && argument.device.is_alias_of(tensor);
    });
  }

  /// An `out=` argument may have been given another shape, a larger storage or another storage.
  void adoptResizes() {
    for (const auto& [tensor, library, is_written] : arguments_) {
      if (!is_written) continue;
      const auto entry = std::ranges::find_if(
          mirror_.entries(), [&](const Mirror::Entry& e) { return e.device.is_alias_of(tensor); });
      const auto bytes = static_cast<int64_t>(library.storage().nbytes());
      if (!library.storage().is_alias_of(entry->library) ||
          bytes != storageOf(tensor.storage()).bytes()) {
        tensor.storage().set_data_ptr_noswap(allocator().allocate(bytes));
        tensor.storage().set_nbytes(bytes);
        results_.push_back({tensor, library.storage()});
      }
      c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
      if (library.sizes() != tensor.sizes() || library.strides() != tensor.strides() ||
          library.storage_offset() != tensor.storage_offset()) {
        impl.set_sizes_and_strides(library.sizes(), library.strides(), library.storage_offset());
      }
      if (library.is_conj() != tensor.is_conj()) impl._set_conj(library.is_conj());
    }
  }

  at::Tensor toDevice(const at::Tensor& result) {
    for (const Argument& argument : isSparse(result) ? sparse_arguments_ : arguments_) {
      if (argument.is_written && argument.library.is_same(result)) return argument.device;
    }
    if (result.device() != libraryDevice()) return result;
    if (isSparse(result)) return sparseLike(result, partsOnDevice(result));
    TORCH_CHECK_NOT_IMPLEMENTED(
        result.layout() == at::kStrided && !result.is_quantized() && !result.is_nested(),
        op_.operator_name().name,
        " makes a quantized, nested or oneDNN tensor, which weft cannot hold");
    if (returnsViews()) {
      for (const auto& [tensor, library] : mirror_.entries()) {
        if (result.storage().is_alias_of(library)) return tensorOn(tensor.storage(), result);
      }
    }
    const at::Tensor tensor =
        tensorOn(makeStorage(static_cast<int64_t>(result.storage().nbytes())), result);
    results_.push_back({tensor, result.storage()});
    return tensor;
  }

  std::vector<at::Tensor> partsOnDevice(const at::Tensor& sparse) {
    std::vector<at::Tensor> parts = partsOf(sparse);
    for (at::Tensor& part : parts) part = toDevice(part);
    return parts;
  }

  bool returnsViews() const {
    return std::ranges::any_of(op_.schema().returns(),
                               [](const c10::Argument& r) { return r.alias_info() != nullptr; });
  }

  const c10::OperatorHandle& op_;
  Mirror mirror_;
  /// These include the parts of the sparse ones.
  std::vector<Argument> arguments_;
  std::vector<Argument> sparse_arguments_;
  bool asks_for_sparse_ = false;
  /// Device tensors whose new storages are to hold what these library storages do.
  std::vector<Mirror::Entry> results_;
};

}  // namespace

void callAtOnce(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  ImmediateCall(op).run(*stack);
}

}  // namespace weft::aten
