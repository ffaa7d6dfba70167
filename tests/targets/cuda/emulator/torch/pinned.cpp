#include "pinned.h"

#include <c10/core/impl/alloc_cpu.h>

#include <map>
#include <mutex>

#include "../memory.h"

namespace weft::emulator {
namespace {

std::mutex pinned_mutex;
/// The ends of ranges, and their starts.
auto* const pinned_ranges = new std::map<uintptr_t, uintptr_t>();

void unpin(const void* data) {
  finishDeferredWork();
  const std::scoped_lock lock(pinned_mutex);
  std::erase_if(*pinned_ranges, [&](const auto& range) {
    return range.second == reinterpret_cast<uintptr_t>(data);
  });
}

struct PinningAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t bytes) override {
    void* data = c10::alloc_cpu(bytes);
    pin(data, bytes);
    const auto release = [](void* block) {
      unpin(block);
      c10::free_cpu(block);
    };
    return {data, data, release, c10::kCPU};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

}  // namespace

c10::Allocator& pinningAllocator() {
  static auto* allocator = new PinningAllocator();
  return *allocator;
}

void pin(const void* data, size_t bytes) {
  const auto start = reinterpret_cast<uintptr_t>(data);
  const std::scoped_lock lock(pinned_mutex);
  pinned_ranges->emplace(start + bytes, start);
}

bool isPinned(const void* data) {
  const auto address = reinterpret_cast<uintptr_t>(data);
  const std::scoped_lock lock(pinned_mutex);
  const auto range = pinned_ranges->upper_bound(address);
  return range != pinned_ranges->end() && range->second <= address;
}

bool startUpload(const at::Tensor& target, const at::Tensor& source) {
  const auto is_plain = [](const at::Tensor& tensor) {
    return tensor.layout() == at::kStrided && tensor.is_contiguous() && !tensor.is_conj() &&
           !tensor.is_neg();
  };
  if (!target.is_cuda() || !source.is_cpu() || !is_plain(target) || !is_plain(source) ||
      target.dtype() != source.dtype() || target.sizes() != source.sizes() ||
      !isPinned(source.const_data_ptr())) {
    return false;
  }
  deferWork([to = hostAddressOf(reinterpret_cast<uint64_t>(target.const_data_ptr())),
             from = source.const_data_ptr(),
             bytes = source.nbytes()] { std::memcpy(to, from, bytes); });
  return true;
}

}  // namespace weft::emulator
