#pragma once

#include <map>
#include <string>
#include <thread>

#include "runtime/memory/pool.h"
#include "support/ints.h"

namespace weft::cuda {

struct GpuFacts {
  std::string name;
  /// The compute capability, as in sm_90.
  int architecture = 0;
  int multiprocessors = 0;
  /// As CUDA numbers them: 12010 is 12.1.
  int driver_version = 0;
};

// These throw Unavailable.
GpuFacts describeGpu(int index);
void checkSupport(const GpuFacts& facts);

/// One launch of a kernel, or of a library call that has been captured.
struct Command {
  std::shared_ptr<void> function;
  uint32_t blocks = 1;
  uint32_t threads = 1;
  uint32_t shared_bytes = 0;
  /// The kernel's one parameter.
  Ints words;
  /// The captured work, of which `function` is then an instance.
  void* graph = nullptr;

  friend bool operator==(const Command&, const Command&) = default;
};

/// One GPU, in its primary context. All work goes to the default stream, as that of the library
/// does, and so is done in the order of the calls. Any thread may use it.
class Gpu final : public MemoryPool {
 public:
  /// For the current device. It may hand a block out again as soon as that has been freed.
  using Allocator = std::function<Memory(int64_t bytes)>;

  Gpu(int index, Allocator allocate);

  int architecture() const { return architecture_; }
  /// Memory that holds no value, and so is not counted.
  Memory allocateFixture(int64_t bytes) const { return allocate_(bytes); }
  /// The kernel in some machine code, for a Command. It is unloaded with its last owner.
  std::shared_ptr<void> load(const std::string& code) const;
  void launch(const Command& command) const;
  bool isIdle() const;
  /// Waits for the work so far. A long wait calls `now_and_then`, which may end it by throwing.
  void synchronize(const std::function<void()>& now_and_then) const;

  Memory allocate(int64_t bytes) override;
  void download(void* to, const std::byte* from, int64_t bytes) override;

  /// While this thread has commands that it has not launched yet, a block that they use must not
  /// go to anyone whose work could overtake them. So all retired blocks serve this thread alone.
  void withholdBlocks();
  int64_t withheldBytes();
  void releaseBlocks();

  /// Makes the GPU's context the calling thread's, for as long as it exists.
  class Current : Immovable {
   public:
    explicit Current(const Gpu& gpu);
    ~Current();

   private:
    bool is_pushed_;
  };

 private:
  void retire(Memory& block, int64_t bytes) override;
  void clear(std::byte* to, int64_t bytes) override;
  void copy(std::byte* to, const std::byte* from, int64_t bytes) override;
  void upload(std::byte* to, const void* from, int64_t bytes) override;
  /// Null if there is none of this size for the calling thread.
  Memory takeWithheld(int64_t bytes);

  void* context_ = nullptr;
  int architecture_;
  Allocator allocate_;

  std::thread::id withholder_;
  std::multimap<int64_t, Memory> withheld_;
  int64_t withheld_bytes_ = 0;
};

}  // namespace weft::cuda
