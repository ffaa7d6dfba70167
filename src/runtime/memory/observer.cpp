#include "runtime/memory/observer.h"

namespace weft {
namespace {

void (*memory_observer)(const MemoryEvent&) = nullptr;

}  // namespace

void setMemoryObserver(void (*observer)(const MemoryEvent&)) { memory_observer = observer; }

void tellMemoryObserver(const MemoryEvent& event) {
  if (memory_observer != nullptr) memory_observer(event);
}

}  // namespace weft
