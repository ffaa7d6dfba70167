#include "runtime/trace.h"

#include <unordered_map>

namespace weft {
namespace {

Memory zerosIfPossible(int64_t bytes) {
  try {
    return MemoryPool::instance().allocateZeros(bytes);
  } catch (const std::exception&) {
    return nullptr;
  }
}

}  // namespace

const Memory& Buffer::contents() const {
  if (!memory) {
    throw std::runtime_error("weft: this tensor has no value, because computing it failed earlier");
  }
  return memory;
}

void Trace::Output::abandon() const {
  buffer->memory = previous ? previous->memory : zerosIfPossible(bytes);
}

void Trace::rewindTo(NodeId failed) {
  graph.truncate(failed);
  std::erase_if(writes, [&](const Write& write) { return write.time > failed; });
  std::unordered_map<uint32_t, NodeId> latest;
  for (const Write& write : writes) latest[write.storage] = write.node;

  std::erase_if(outputs, [&](Output& output) {
    const auto found = latest.find(output.storage);
    if (found != latest.end()) {
      output.node = found->second;
      return false;
    }
    output.abandon();
    return true;
  });
}

}  // namespace weft
