#include "runtime/memory/forms.h"

#include <algorithm>
#include <atomic>

#include "runtime/memory/room.h"
#include "support/ownership.h"

namespace weft {
namespace {

/// Enough for the slices of a fused weight, or the phases of a strided convolution.
constexpr size_t kMaxForms = 32;
constexpr int kMissesToMakeWay = 2;
/// For the zeros that fill up last panels.
constexpr int64_t kPaddingBytes = int64_t{64} << 10;

}  // namespace

uint64_t Forms::newSerial() {
  static std::atomic<uint64_t> last = 0;
  return ++last;
}

void Forms::setPlain(Memory memory) {
  const std::scoped_lock lock(mutex_);
  std::swap(plain_, memory);
}

void Forms::setUnpacking(std::function<Memory()> unpack) {
  const std::scoped_lock lock(mutex_);
  unpack_ = std::move(unpack);
}

void Forms::setPrefix(std::shared_ptr<const Prefix> prefix) {
  Memory freed;  // Outside the lock.
  const std::scoped_lock lock(mutex_);
  std::swap(plain_, freed);
  std::swap(prefix_, prefix);
}

std::shared_ptr<const Prefix> Forms::prefix() const {
  const std::scoped_lock lock(mutex_);
  return prefix_;
}

bool Forms::exist() const {
  const std::scoped_lock lock(mutex_);
  return plain_ || unpack_ || prefix_;
}

Memory Forms::plain() {
  const std::scoped_lock lock(mutex_);
  packed_runs_ = 0;
  if (unpack_ || prefix_) {
    // Freeing the packed form is the only way to make room, and that takes this first.
    const Overcommit overcommit(true);
    plain_ = prefix_ ? prefix_->unpack() : unpack_();
    prefix_ = nullptr;
    unpack_ = nullptr;
    patience_ *= 2;
  }
  return plain_;
}

Memory Forms::plainAtHand() const {
  const std::scoped_lock lock(mutex_);
  return plain_;
}

const Memory& Forms::pinnedPlain() {
  static const Memory absent;
  const std::scoped_lock lock(mutex_);
  if (unpack_ || prefix_) return absent;
  patience_ = std::numeric_limits<int64_t>::max();
  return plain_;
}

Memory Forms::plainForPacking() {
  const std::scoped_lock lock(mutex_);
  ++packed_runs_;
  return plain_;
}

Memory Forms::kept(const std::string& key) {
  const auto form = std::ranges::find(packed_, key, &Packed::key);
  return form != packed_.end() && form->copy ? form->copy->get() : nullptr;
}

/// With the lock held.
bool Forms::canReplacePlain(const Packing& packing, const Memory& runs_plain) const {
  return packing.unpack && packed_.size() == 1 && packed_runs_ >= patience_ && plain_ &&
         plain_ == runs_plain && hasOwners(plain_, 2);
}

Memory Forms::make(Packed& form, const Packing& packing, bool replaces_plain) {
  const auto fits = [&] {
    int64_t total = packing.bytes;
    for (const Packed& other : packed_) total += other.copy && other.copy->get() ? other.bytes : 0;
    return total <= packing.allowance + std::max(packing.allowance / 16, kPaddingBytes);
  };
  if (++form.misses == kMissesToMakeWay || (is_reuse_certain_ && !fits())) {
    for (Packed& other : packed_) other.copy.reset();
  }
  HostPool& pool = HostPool::instance();
  if (!fits() || !(replaces_plain ? pool.hasRoomFor(packing.bytes) : pool.canKeep(packing.bytes))) {
    return nullptr;
  }
  Memory memory = packing.pack();
  form.copy = std::make_unique<Evictable>(memory);
  return memory;
}

Memory Forms::packed(const Packing& packing, Memory& runs_plain) {
  auto form = std::ranges::find(packed_, packing.key, &Packed::key);
  if (form == packed_.end()) {
    if (packed_.size() == kMaxForms)
      std::erase_if(packed_, [](const Packed& f) { return !f.copy; });
    if (packed_.size() == kMaxForms) return nullptr;
    form = packed_.insert(packed_.end(), {packing.key, packing.bytes});
    if (!is_reuse_certain_) return nullptr;
  }
  const std::scoped_lock lock(mutex_);
  const bool replaces_plain = canReplacePlain(packing, runs_plain);
  Memory memory = form->copy ? form->copy->get() : nullptr;
  if (memory) {
    for (Packed& other : packed_) other.misses = 0;
  } else {
    memory = make(*form, packing, replaces_plain);
  }
  if (memory && replaces_plain) {
    unpack_ = [memory, unpack = packing.unpack] { return unpack(memory.get()); };
    runs_plain.reset();
    HostPool::instance().discard(std::move(plain_));
  }
  return memory;
}

}  // namespace weft
