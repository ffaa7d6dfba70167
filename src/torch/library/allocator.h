#pragma once

#include "runtime/memory/host_pool.h"

// ATen's kernels allocate their results and workspaces from the CPU allocator, which gives large
// blocks back to the system, so that the next call pays a page fault for each page. On the executor
// thread, such blocks come from the device's pool instead.

namespace weft::aten {

/// Puts the pool in front of PyTorch's CPU allocator, which still serves everything else.
void installLibraryAllocator();
void poolThisThreadsAllocations();

/// The pool's block that the CPU allocator handed out as `data`, or null.
Memory pooledMemory(const void* data);

/// While it exists, this thread's large host tensors reuse the memory of earlier ones that were
/// made so. Faulting in fresh pages costs several times what copying a result to the host does.
class ReusingHostCopies : Immovable {
 public:
  ReusingHostCopies();
  ~ReusingHostCopies();

  static void emptyCache();

 private:
  HostPool* previous_;
};

}  // namespace weft::aten
