#include "targets/cuda/torch/capture.h"

#include <ATen/Context.h>

#include <set>

#include "support/bytes.h"
#include "support/ints.h"
#include "targets/cuda/torch/backend.h"

namespace weft::cuda {
namespace {

/// These write to memory that they are given, and read nothing on the host.
const std::set<std::string_view> kCapturable{"aten::addmm", "aten::addmv", "aten::baddbmm",
                                             "aten::bmm", "aten::mm"};

c10::DeviceIndex currentIndex() { return static_cast<c10::DeviceIndex>(currentDevice()); }

struct AllocatorCounts {
  int64_t allocations = 0;
  /// Of memory to the driver.
  int64_t releases = 0;
};

/// Zeros, from any allocator but PyTorch's usual one.
AllocatorCounts allocatorCounts() {
  static std::atomic<bool> keeps_counts = true;
  if (!keeps_counts) return {};
  try {
    const auto stats = cachingAllocator().getDeviceStats(currentIndex());
    constexpr auto kAll = static_cast<size_t>(c10::CachingAllocator::StatType::AGGREGATE);
    return {stats.allocation[kAll].allocated, stats.num_device_free};
  } catch (const c10::Error&) {
    keeps_counts = false;
    return {};
  }
}

/// Those by which PyTorch chooses a product's kernel.
Ints settings() {
  at::Context& context = at::globalContext();
  return {static_cast<int64_t>(
              context.float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL)),
          static_cast<int64_t>(context.allowFP16ReductionCuBLAS()),
          static_cast<int64_t>(context.allowBF16ReductionCuBLAS()),
          static_cast<int64_t>(context.allowFP16AccumulationCuBLAS()),
          static_cast<int64_t>(context.blasPreferredBackend()),
          static_cast<int64_t>(context.deterministicAlgorithms())};
}

}  // namespace

std::string signatureOfCall(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
                            c10::ArrayRef<c10::Storage> inputs) {
  if (!kCapturable.contains(op.operator_name().name)) return {};
  const AllocatorCounts counts = allocatorCounts();
  if (counts.allocations == 0) return {};
  Ints words = settings();
  // A graph uses cuBLAS's workspace, which the program can have released.
  words.insert(words.end(), {counts.releases, reinterpret_cast<int64_t>(&op.schema())});
  for (const c10::IValue& argument : arguments) {
    if (argument.isDouble() || argument.isInt()) {
      words.push_back(std::bit_cast<int64_t>(argument.toScalar().toDouble()));
      continue;
    }
    if (!argument.isTensor()) return {};
    const at::Tensor& tensor = argument.toTensor();
    if (!tensor.is_cuda() || !tensor.is_floating_point() || tensor.is_neg()) return {};
    const auto* input = std::ranges::find_if(
        inputs, [&](const c10::Storage& each) { return each.is_alias_of(tensor.storage()); });
    words.insert(words.end(), {input - inputs.begin(), static_cast<int64_t>(tensor.scalar_type()),
                               tensor.storage_offset(), tensor.dim()});
    words.insert(words.end(), tensor.sizes().begin(), tensor.sizes().end());
    words.insert(words.end(), tensor.strides().begin(), tensor.strides().end());
  }
  std::string signature;
  appendToKey(signature, words);
  return signature;
}

bool allocatesNothingOn(void* stream, c10::function_ref<void()> call) {
  // For PyTorch, the id of a stream from outside is its handle.
  const c10::StreamGuard on_stream(c10::Stream(c10::Stream::UNSAFE, {at::kCUDA, currentIndex()},
                                               reinterpret_cast<c10::StreamId>(stream)));
  const int64_t before = allocatorCounts().allocations;
  call();
  return allocatorCounts().allocations == before;
}

}  // namespace weft::cuda
