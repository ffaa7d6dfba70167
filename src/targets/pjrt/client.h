#pragma once

#include <condition_variable>
#include <optional>

#include "runtime/memory/pool.h"
#include "stablehlo/builder.h"
#include "targets/pjrt/plugin.h"

namespace weft::pjrt {

class Client;

/// One of a client's devices. What it allocates is the host's memory, for library calls and for
/// copies. The plugin's buffers are only counted in it.
class Device final : public MemoryPool {
 public:
  Device(Client& client, int number, PJRT_Device* handle);

  Memory allocate(int64_t bytes) override;
  bool hasRoomFor(int64_t bytes) override;
  Memory keep(Memory filled, DType type, IntSpan sizes) override;
  std::optional<std::pair<int64_t, int64_t>> freeAndTotal() const override;

  PJRT_Device* const handle;
  /// The plugin's own number for it.
  int id = 0;
  std::string kind;

 private:
  void clear(std::byte* to, int64_t bytes) override;
  void copy(std::byte* to, const std::byte* from, int64_t bytes) override;
  void download(void* to, const std::byte* from, int64_t bytes) override;
  void upload(std::byte* to, const void* from, int64_t bytes) override;

  Client& client_;
  int number_;
  mutable std::atomic<bool> has_statistics_ = true;
};

/// A plugin, its devices, and the work that they have been given. It is never destroyed, because
/// tensors may outlive static destructors.
class Client : Immovable {
 public:
  /// `out_of_memory` throws the program's own exception for that.
  Client(PluginFile file, std::function<void(const std::string&)> out_of_memory);

  int deviceCount() const { return static_cast<int>(devices_.size()); }
  Device& device(int64_t number) const { return *devices_.at(number); }
  /// Throws the error, as the program should see it, after `context`.
  [[noreturn]] void raise(const PluginError& error, const std::string& context = {}) const;

  /// Notes work that ends with these events, and then waits if the devices are far behind.
  void launched(std::span<PJRT_Event* const> events);
  bool isIdle() const;
  /// Throws the first error since the last wait.
  void wait(const std::function<void()>& now_and_then);

  const Plugin plugin;
  PJRT_Client* handle = nullptr;
  /// Such as "cpu".
  std::string platform;
  /// Equal in two processes only if one can run what the other has compiled.
  std::string identity;

 private:
  std::function<void(const std::string&)> out_of_memory_;
  std::vector<std::unique_ptr<Device>> devices_;
  mutable std::mutex mutex_;
  std::condition_variable ended_;
  int64_t unfinished_ = 0;
  std::optional<PluginError> error_;
};

}  // namespace weft::pjrt
