#include "runtime/memory/packed_forms.h"

#include <algorithm>

namespace weft {
namespace {

/// Enough for the slices of a fused weight, or the phases of a strided convolution.
constexpr size_t kMaxForms = 32;
constexpr int kMissesToMakeWay = 2;
/// For the zeros that fill up last panels.
constexpr int64_t kPaddingBytes = int64_t{64} << 10;

}  // namespace

Memory PackedForms::find(const std::string& key, int64_t bytes, int64_t value_bytes,
                         const std::function<void(std::byte*)>& fill) {
  const auto form = std::ranges::find(forms_, key, &Form::key);
  if (form == forms_.end()) {
    if (forms_.size() == kMaxForms) std::erase_if(forms_, [](const Form& f) { return !f.copy; });
    if (forms_.size() < kMaxForms) forms_.push_back({key, bytes});
    return nullptr;
  }
  if (Memory kept = form->copy ? form->copy->get() : nullptr) {
    for (Form& other : forms_) other.misses = 0;
    return kept;
  }
  if (++form->misses == kMissesToMakeWay) {
    for (Form& other : forms_) other.copy.reset();
  }

  int64_t total = bytes;
  for (const Form& other : forms_) total += other.copy && other.copy->get() ? other.bytes : 0;
  HostPool& pool = HostPool::instance();
  if (total > value_bytes + std::max(value_bytes / 16, kPaddingBytes) || !pool.canKeep(bytes)) {
    return nullptr;
  }
  Memory memory = pool.allocate(bytes);
  fill(memory.get());
  form->copy = std::make_unique<Evictable>(memory);
  return memory;
}

}  // namespace weft
