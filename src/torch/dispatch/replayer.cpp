#include "torch/dispatch/replayer.h"

#include <ATen/EmptyTensor.h>
#include <c10/util/flat_hash_map.h>

#include "runtime/record/fragment.h"
#include "support/bytes.h"
#include "torch/device/device.h"
#include "torch/device/generator.h"
#include "torch/dispatch/call_device.h"
#include "torch/dispatch/lowering.h"
#include "torch/lazy/possible_aliases.h"
#include "torch/library/mirror.h"

namespace weft::aten {

struct Replayer::Recorded {
  struct Output {
    /// A number, or a host tensor with no memory that gives the layout.
    c10::IValue form;
    /// Set if it is one of the arguments themselves.
    std::optional<size_t> argument;
    /// The ports are numbered first, and then the new storages.
    size_t storage = 0;
  };

  /// Absent if the function could not be recorded. Its results are the values of the written ports,
  /// and then of the new storages that have bytes.
  std::optional<Fragment> fragment;
  std::vector<size_t> written_ports;
  Ints new_bytes;
  std::vector<Output> outputs;
};

namespace {

using Values = Replayer::Values;
using Recorded = Replayer::Recorded;

constexpr size_t kMaxSignatures = 64;
/// After this many signatures, offsets are left out of them: batches may be slices of one tensor.
constexpr int kMissesBeforeRebasing = 4;
constexpr int64_t kWidestElement = 16;

/// The part of a storage that arguments lie in, or a number in a host tensor.
struct Port {
  /// The first argument on it.
  Tensor tensor;
  int64_t begin;
  int64_t end;

  int64_t bytes() const { return end - begin; }
  Fragment::Argument argument() const {
    if (tensor.is_cpu()) return {nullptr, bitsOf(tensor.item(), typeOf(tensor))};
    return {&storageOf(tensor.storage()), begin};
  }
  int64_t firstElement(const Tensor& on) const { return begin / on.element_size(); }
};

bool isPlain(const Tensor& tensor) {
  return tensor.layout() == at::kStrided && (tensor.is_cpu() || isOnDevice(tensor)) &&
         !tensor.is_nested() && !tensor.is_quantized() && !tensor.is_conj() && !tensor.is_neg() &&
         !tensor._is_zerotensor() && !tensor.unsafeGetTensorImpl()->is_python_dispatch() &&
         tensor.has_storage();
}

bool isTensor(const c10::IValue& value) { return value.isTensor() && value.toTensor().defined(); }

/// One call's arguments, gathered by storage.
class Binding {
 public:
  Binding(const Values& arguments, bool rebases) : arguments_(arguments) {
    ska::flat_hash_map<const c10::StorageImpl*, size_t> numbers(2 * arguments.size());
    for (const c10::IValue& argument : arguments) {
      if (!isTensor(argument)) {
        tensors_.emplace_back();
        continue;
      }
      Tensor tensor = argument.toTensor();
      if (tensor.is_cpu() && (tensor.dim() > 0 || !elementType(tensor.scalar_type()))) {
        tensor = tensor.to(device());
      }
      Port port = portOf(tensor, rebases);
      size_t number = ports_.size();
      if (!tensor.is_cpu())
        number = numbers.emplace(tensor.storage().unsafeGetStorageImpl(), number).first->second;
      if (number == ports_.size()) {
        ports_.push_back(std::move(port));
      } else {
        ports_[number].begin = std::min(ports_[number].begin, port.begin);
        ports_[number].end = std::max(ports_[number].end, port.end);
      }
      tensors_.push_back({std::move(tensor), number});
    }
  }

  std::string signature() const {
    Ints words{static_cast<int64_t>(c10::get_default_dtype_as_scalartype()), deviceIndex()};
    for (size_t i = 0; i < arguments_.size(); ++i) {
      const auto& [tensor, port] = tensors_[i];
      const c10::IValue& value = arguments_[i];
      if (tensor.defined()) {
        words.insert(words.end(), {tensor.dim(), static_cast<int64_t>(tensor.scalar_type()),
                                   static_cast<int64_t>(port), ports_[port].bytes(),
                                   tensor.is_cpu() ? -1 : offsetInPort(i)});
        words.insert(words.end(), tensor.sizes().begin(), tensor.sizes().end());
        words.insert(words.end(), tensor.strides().begin(), tensor.strides().end());
      } else if (value.isDouble()) {
        words.insert(words.end(), {-1, std::bit_cast<int64_t>(value.toDouble())});
      } else if (value.isInt()) {
        words.insert(words.end(), {-2, value.toInt()});
      } else {
        words.push_back(!value.isBool() ? -3 : value.toBool() ? -4 : -5);
      }
    }
    std::string key;
    appendToKey(key, words);
    return key;
  }

  Recorded record(const Replayer::Function& function) const {
    const Capture capture(tracer());
    std::vector<c10::Storage> storages;
    std::vector<Fragment::Parameter> parameters;
    for (const Port& port : ports_) {
      Storage& storage = storageOf(storages.emplace_back(makeStorage(port.bytes())));
      Recording(tracer())->assign(storage, nullptr, DType::U8);
      parameters.push_back({storage.buffer()});
      if (port.tensor.is_cpu()) parameters.back().number = typeOf(port.tensor);
    }
    Values stand_ins = arguments_;
    for (size_t i = 0; i < arguments_.size(); ++i) {
      const auto& [tensor, port] = tensors_[i];
      if (!tensor.defined()) continue;
      const Tensor stand_in = tensorOn(storages[port], tensor);
      stand_in.unsafeGetTensorImpl()->set_storage_offset(tensor.is_cpu() ? 0 : offsetInPort(i));
      stand_ins[i] = stand_in;
    }

    Recorded recorded;
    const Values results = function(stand_ins);
    for (const c10::IValue& result : results) {
      recorded.outputs.push_back(outputFor(result, stand_ins, storages));
    }
    const Recording recorder(tracer());
    std::vector<NodeId> values;
    for (size_t i = 0; i < storages.size(); ++i) {
      Storage& storage = storageOf(storages[i]);
      if (i >= ports_.size()) {
        recorded.new_bytes.push_back(storage.bytes());
        if (storage.bytes() > 0) values.push_back(recorder->contents(storage, DType::U8).id());
      } else if (storage.buffer() != parameters[i].stand_in) {
        throw Uncapturable("it resizes an argument");
      } else if (storage.isPending()) {
        if (ports_[i].tensor.is_cpu()) throw Uncapturable("it writes to a host tensor");
        recorded.written_ports.push_back(i);
        values.push_back(storage.pendingNode());
      }
    }
    recorded.fragment.emplace(recorder->trace(), parameters, values);
    return recorded;
  }

  Values replay(const Recorded& recorded) const {
    std::vector<c10::Storage> fresh;
    fresh.reserve(recorded.new_bytes.size());
    for (const int64_t bytes : recorded.new_bytes) fresh.push_back(makeStorage(bytes));
    const Draws draws = takeDraws(std::nullopt, recorded.fragment->drawCount());
    std::vector<Fragment::Argument> arguments;
    arguments.reserve(ports_.size());
    for (const Port& port : ports_) arguments.push_back(port.argument());
    if (recorded.fragment->length() >= Fragment::kMinOwnTraceLength) tracer().flushForReplay();
    {
      const Recording recorder(tracer());
      const std::vector<Expr> values = recorded.fragment->replay(*recorder, arguments, draws);
      auto value = values.begin();
      for (const size_t port : recorded.written_ports) store(ports_[port], *value++);
      for (const c10::Storage& storage : fresh) {
        if (storage.nbytes() > 0) recorder->assign(storageOf(storage), *value++);
      }
    }
    for (const size_t port : recorded.written_ports) passOnWrite(ports_[port].tensor);
    metrics().add(Counter::Replays);
    return outputsOn(fresh, recorded);
  }

 private:
  struct Placed {
    Tensor tensor;
    size_t port = 0;
  };

  static Port portOf(const Tensor& tensor, bool rebases) {
    if (tensor.is_cpu()) return {tensor, 0, tensor.element_size()};
    const int64_t bytes = storageOf(tensor).bytes();
    if (!rebases || tensor.numel() == 0) return {tensor, 0, bytes};
    const int64_t begin = tensor.storage_offset() * tensor.element_size();
    const size_t end = at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(),
                                                        tensor.itemsize(), tensor.storage_offset());
    return {tensor, begin - (begin % kWidestElement), static_cast<int64_t>(end)};
  }

  int64_t offsetInPort(size_t argument) const {
    const auto& [tensor, port] = tensors_[argument];
    return tensor.storage_offset() - ports_[port].firstElement(tensor);
  }

  /// Adds the result's storage to `storages`, if it is new.
  Recorded::Output outputFor(const c10::IValue& result, const Values& stand_ins,
                             std::vector<c10::Storage>& storages) const {
    if (!isTensor(result)) return {result};
    const Tensor& tensor = result.toTensor();
    for (size_t i = 0; i < stand_ins.size(); ++i) {
      if (isTensor(stand_ins[i]) && stand_ins[i].toTensor().is_same(tensor)) return {{}, i};
    }
    const auto is_its = [&](const c10::Storage& each) {
      return each.is_alias_of(tensor.storage());
    };
    if (!isOnDevice(tensor) || !isPlain(tensor)) throw Uncapturable("it returns an unusual tensor");
    const size_t number = std::ranges::find_if(storages, is_its) - storages.begin();
    if (number == storages.size()) storages.push_back(tensor.storage());
    if (number < ports_.size() && ports_[number].tensor.is_cpu()) {
      throw Uncapturable("it returns a view of a host tensor");
    }
    return {hostTensor(tensor), std::nullopt, number};
  }

  static void store(const Port& port, Expr value) {
    const Ints sizes = value.sizes();
    recorder().write(storageOf(port.tensor.storage()), sizes, rowMajorStrides(sizes),
                     port.begin / byteSize(value.type()), value);
  }

  /// Tensors on one storage share a version counter, as views do.
  Values outputsOn(const std::vector<c10::Storage>& fresh, const Recorded& recorded) const {
    std::vector<Tensor> firsts(fresh.size());
    Values outputs;
    outputs.reserve(recorded.outputs.size());
    for (const auto& [form, argument, number] : recorded.outputs) {
      if (argument || !isTensor(form)) {
        outputs.push_back(argument ? arguments_[*argument] : form);
        continue;
      }
      const bool is_fresh = number >= ports_.size();
      const Tensor& base = is_fresh ? firsts[number - ports_.size()] : ports_[number].tensor;
      Tensor tensor =
          tensorOn(is_fresh ? fresh[number - ports_.size()] : base.storage(), form.toTensor());
      c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
      if (!is_fresh)
        impl.set_storage_offset(tensor.storage_offset() + ports_[number].firstElement(tensor));
      if (!base.defined()) {
        firsts[number - ports_.size()] = tensor;
      } else if (!tensor.is_inference() && !base.is_inference()) {
        impl.set_version_counter(base.unsafeGetTensorImpl()->version_counter());
      }
      outputs.emplace_back(std::move(tensor));
    }
    return outputs;
  }

  const Values& arguments_;
  /// One for each argument, with no tensor for a number.
  std::vector<Placed> tensors_;
  std::vector<Port> ports_;
};

}  // namespace

Replayer::Replayer(bool heeds_offsets)
    : heeds_offsets_(heeds_offsets), recordings_(kMaxSignatures) {}

std::optional<Values> Replayer::operator()(const Values& arguments, const Function& function) {
  const auto is_unusual = [](const c10::IValue& v) {
    return isTensor(v) && !isPlain(v.toTensor());
  };
  const DebugModes modes = tracer().modes();
  const c10::DeviceIndex programs_device = deviceIndex();
  const OnDeviceOfCall on_device(arguments);
  if (modes.blocks || modes.audits || tracer().isCapturing() || on_device.spansDevices() ||
      std::ranges::any_of(arguments, is_unusual)) {
    return std::nullopt;
  }
  const auto span = host().span("replay", "of a compiled function");
  const Binding binding(arguments, !heeds_offsets_ && misses_ >= kMissesBeforeRebasing);
  std::string signature = binding.signature() + static_cast<char>(programs_device);
  std::shared_ptr<const Recorded> recorded = recordings_.find(signature);
  if (!recorded) {
    misses_ = std::min(misses_ + 1, kMissesBeforeRebasing);
    try {
      recorded = std::make_shared<const Recorded>(binding.record([&](const Values& stand_ins) {
        // It may ask for a tensor on the current device.
        const OnDevice as_called(programs_device);
        return function(stand_ins);
      }));
    } catch (const Uncapturable& refusal) {
      recorded = std::make_shared<const Recorded>();
      metrics().addCompile("not replaying a compiled function" + placeOf(host().callSite()) + ": " +
                           refusal.reason());
    }
    if (!recordings_.find(signature)) recordings_.insert(std::move(signature), recorded, 1);
  }
  if (!recorded->fragment) return std::nullopt;
  writes_arguments_ = !recorded->written_ports.empty();
  return binding.replay(*recorded);
}

void Replayer::startWork() const {
  const OnDevice on_device(tracer().pendingDevice());
  const size_t length = Recording(tracer())->length();
  if (writes_arguments_ || length >= Fragment::kMinOwnTraceLength)
    tracer().flush(FlushCause::Replay);
}

}  // namespace weft::aten
