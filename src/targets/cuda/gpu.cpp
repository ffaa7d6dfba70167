#include "targets/cuda/gpu.h"

#include <unistd.h>

#include <array>
#include <utility>

#include "targets/cuda/driver.h"
#include "targets/cuda/source/abi.h"

namespace weft::cuda {
namespace {

constexpr int kMinArchitecture = 80;
/// The first with parameters of over 4 KiB.
constexpr int kMinDriverVersion = 12010;
constexpr std::chrono::milliseconds kPatience{50};

bool isDone(int answer) {
  if (answer != Driver::kNotReady) expect(answer, "finish its work on the GPU");
  return answer == 0;
}

int deviceAt(int index) {
  static const pid_t starter = getpid();
  if (getpid() != starter) {
    throw Unavailable(
        "this process was forked after its parent had started NVIDIA's driver (the 'spawn' start "
        "method avoids that)");
  }
  int device = 0;
  if (driver().device(&device, index) != 0) {
    throw Unavailable("NVIDIA's driver has no GPU " + std::to_string(index));
  }
  return device;
}

}  // namespace

GpuFacts describeGpu(int index) {
  const int device = deviceAt(index);
  const auto attribute = [&](int which) {
    int value = 0;
    expect(driver().attribute(&value, which, device), "ask about the GPU");
    return value;
  };
  std::array<char, 256> name{};
  expect(driver().name(name.data(), name.size() - 1, device), "ask about the GPU");
  GpuFacts facts{name.data(),
                 (10 * attribute(Driver::kCapabilityMajor)) + attribute(Driver::kCapabilityMinor),
                 attribute(Driver::kMultiprocessors)};
  expect(driver().version(&facts.driver_version), "ask about the driver");
  return facts;
}

void checkSupport(const GpuFacts& facts) {
  if (facts.driver_version < kMinDriverVersion) {
    throw Unavailable("NVIDIA's driver is older than CUDA 12.1");
  }
  if (facts.architecture < kMinArchitecture) {
    throw Unavailable(facts.name + " is an sm_" + std::to_string(facts.architecture) +
                      " GPU, and weft needs sm_80 or later");
  }
}

Gpu::Gpu(int index, Allocator allocate)
    : architecture_(describeGpu(index).architecture), allocate_(std::move(allocate)) {
  expect(driver().retainContext(&context_, deviceAt(index)), "open the GPU");
}

// If this fails, so does whatever needs the context, and reports it.
Gpu::Current::Current(const Gpu& gpu) : is_pushed_(driver().pushContext(gpu.context_) == 0) {}

// NOLINTNEXTLINE(bugprone-exception-escape): the driver has been opened by now.
Gpu::Current::~Current() {
  void* context = nullptr;
  if (is_pushed_) driver().popContext(&context);
}

std::shared_ptr<void> Gpu::load(const std::string& code) const {
  const Current current(*this);
  void* module = nullptr;
  expect(driver().loadModule(&module, code.data()), "load a kernel");
  std::shared_ptr<void> owner(module, [this](void* loaded) {
    const Current still(*this);
    driver().synchronize(nullptr);
    driver().unloadModule(loaded);
  });
  void* function = nullptr;
  expect(driver().findFunction(&function, module, kEntryName), "load a kernel");
  return {std::move(owner), function};
}

void Gpu::launch(const Command& command) const {
  const Current current(*this);
  if (command.graph != nullptr) {
    expect(driver().launchInstance(command.function.get(), nullptr), "launch a graph");
    return;
  }
  void* parameter = const_cast<int64_t*>(command.words.data());
  expect(driver().launch(command.function.get(), command.blocks, 1, 1, command.threads, 1, 1,
                         command.shared_bytes, nullptr, &parameter, nullptr),
         "launch a kernel");
}

bool Gpu::isIdle() const {
  const Current current(*this);
  return isDone(driver().query(nullptr));
}

void Gpu::synchronize(const std::function<void()>& now_and_then) const {
  const Current current(*this);
  void* event = nullptr;
  expect(driver().createEvent(&event, Driver::kUntimedEvent), "wait for the GPU");
  const std::unique_ptr<void, int (*)(void*)> owner(event, driver().destroyEvent);
  expect(driver().recordEvent(event, nullptr), "wait for the GPU");
  // It spins, as the driver's own wait does.
  auto deadline = std::chrono::steady_clock::now() + kPatience;
  while (!isDone(driver().queryEvent(event))) {
    std::this_thread::yield();
    if (std::chrono::steady_clock::now() < deadline) continue;
    now_and_then();
    deadline += kPatience;
  }
}

void Gpu::clear(std::byte* to, int64_t bytes) {
  const Current current(*this);
  if (bytes > 0) expect(driver().fill(to, 0, bytes, nullptr), "clear memory");
}

void Gpu::copy(std::byte* to, const std::byte* from, int64_t bytes) {
  const Current current(*this);
  if (bytes > 0) expect(driver().copy(to, from, bytes, nullptr), "copy memory");
}

void Gpu::download(void* to, const std::byte* from, int64_t bytes) {
  const Current current(*this);
  expect(driver().download(to, from, bytes), "read from the GPU");
}

void Gpu::upload(std::byte* to, const void* from, int64_t bytes) {
  const Current current(*this);
  expect(driver().upload(to, from, bytes), "write to the GPU");
}

Memory Gpu::takeWithheld(int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (withholder_ != std::this_thread::get_id()) return nullptr;
  auto block = withheld_.extract(bytes);
  if (!block) return nullptr;
  withheld_bytes_ -= bytes;
  return std::move(block.mapped());
}

Memory Gpu::allocate(int64_t bytes) {
  Memory block = takeWithheld(bytes);
  return lend(block ? std::move(block) : allocate_(bytes), bytes);
}

void Gpu::retire(Memory& block, int64_t bytes) {
  if (withholder_ == std::thread::id()) return;
  withheld_.emplace(bytes, std::move(block));
  withheld_bytes_ += bytes;
}

void Gpu::withholdBlocks() {
  const std::scoped_lock lock(mutex_);
  withholder_ = std::this_thread::get_id();
}

int64_t Gpu::withheldBytes() {
  const std::scoped_lock lock(mutex_);
  return withheld_bytes_;
}

void Gpu::releaseBlocks() {
  std::multimap<int64_t, Memory> blocks;  // They are freed outside the lock.
  const std::scoped_lock lock(mutex_);
  withholder_ = {};
  withheld_bytes_ = 0;
  blocks.swap(withheld_);
}

}  // namespace weft::cuda
