#include "runtime/run/undo_log.h"

#include <cstring>

namespace weft {

UndoLog::~UndoLog() {
  for (; !entries_.empty(); entries_.pop_back()) {
    const auto& [memory, offsets, run_bytes, replaced] = entries_.back();
    for (size_t run = 0; run < offsets.size(); ++run)
      std::memcpy(memory + offsets[run], &replaced[run * run_bytes], run_bytes);
  }
}

void UndoLog::cover(Buffer& input, std::byte* memory, int64_t bytes) {
  inputs_.try_emplace(memory, Input{&input, bytes});
}

bool UndoLog::tryKeep(std::byte* memory, const WrittenRuns& runs,
                      std::span<std::byte* const> addresses) {
  const auto input = inputs_.find(memory);
  if (input == inputs_.end() || input->second.allowance <= 0) return false;
  Entry entry{memory, runs.listOffsets(addresses), runs.run_bytes};
  entry.replaced.reserve(entry.offsets.size() * runs.run_bytes);
  for (const int64_t offset : entry.offsets)
    entry.replaced.insert(entry.replaced.end(), memory + offset, memory + offset + runs.run_bytes);
  input->second.allowance -= std::ssize(entry.replaced);
  entries_.push_back(std::move(entry));
  return true;
}

void UndoLog::forget() {
  entries_.clear();
  for (const auto& [memory, input] : inputs_) input.buffer->forms.setPlain(nullptr);
  inputs_.clear();
}

}  // namespace weft
