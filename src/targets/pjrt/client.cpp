#include "targets/pjrt/client.h"

#include <unistd.h>

#include <charconv>
#include <cstring>
#include <utility>

#include "runtime/memory/host_pool.h"
#include "runtime/run/executor.h"
#include "support/shared_library.h"
#include "support/system_memory.h"
#include "targets/pjrt/array.h"

namespace weft::pjrt {
namespace {

/// One run under way and one behind it keep a device busy. More would only hold memory.
constexpr int64_t kMaxUnfinishedRuns = 2;
/// How long the end of the process waits for work, which may be a loop that never ends.
constexpr std::chrono::seconds kLongestClosing{30};

int64_t wantedCpuDevices() {
  const char* given = std::getenv("CPU_NUM_DEVICES");
  const std::string_view text = given == nullptr || *given == 0 ? "1" : given;
  int64_t count = 0;
  if (std::from_chars(text.begin(), text.end(), count).ptr != text.end() || count < 1 ||
      count >= kMaxDevices) {
    throw Unavailable("CPU_NUM_DEVICES must be a number from 1 to " +
                      std::to_string(kMaxDevices - 1) + ", but it is '" + std::string(text) + "'");
  }
  return count;
}

/// A plugin refuses an option that it does not know.
std::vector<PJRT_NamedValue> optionsFor(const PluginFile& file) {
  if (file.name.find("cpu") == std::string::npos) return {};
  constexpr std::string_view kName = "cpu_device_count";
  PJRT_NamedValue count{PJRT_NamedValue_STRUCT_SIZE, nullptr, kName.data(), kName.size(),
                        PJRT_NamedValue_kInt64};
  count.int64_value = wantedCpuDevices();
  count.value_size = 1;
  return {count};
}

/// Not every plugin gives a version, so its file stands for one. Code for a CPU is for this one.
std::string stampOf(const std::filesystem::path& file) {
  std::error_code ignored;
  return std::to_string(file_size(file, ignored)) + ' ' +
         std::to_string(last_write_time(file, ignored).time_since_epoch().count()) + ' ' +
         fieldOf("/proc/cpuinfo", "flags").value_or("") +
         fieldOf("/proc/cpuinfo", "Features").value_or("");
}

}  // namespace

Device::Device(Client& client, int number, PJRT_Device* handle)
    : handle(handle), client_(client), number_(number) {
  const Plugin& plugin = client.plugin;
  auto* about = WEFT_PJRT(plugin, Device_GetDescription, .device = handle).device_description;
  id = WEFT_PJRT(plugin, DeviceDescription_Id, .device_description = about).id;
  const auto named = WEFT_PJRT(plugin, DeviceDescription_Kind, .device_description = about);
  kind.assign(named.device_kind, named.device_kind_size);
}

Memory Device::allocate(int64_t bytes) { return HostPool::instance().allocate(bytes); }

bool Device::hasRoomFor(int64_t bytes) {
  if (bytes <= 0) return true;
  const auto room = freeAndTotal();
  return !room || bytes <= room->first;
}

Memory Device::keep(Memory filled, DType type, IntSpan sizes) {
  return Array::upload(client_, filled.get(), {{type, toInts(sizes)}, std::nullopt, number_});
}

std::optional<std::pair<int64_t, int64_t>> Device::freeAndTotal() const {
  try {
    if (has_statistics_) {
      const auto stats = WEFT_PJRT(client_.plugin, Device_MemoryStats, .device = handle);
      if (stats.bytes_limit_is_set)
        return std::pair(stats.bytes_limit - stats.bytes_in_use, stats.bytes_limit);
    }
  } catch (const PluginError&) {
    has_statistics_ = false;
  }
  return std::nullopt;
}

void Device::clear(std::byte* to, int64_t bytes) { std::fill_n(to, bytes, std::byte{0}); }
void Device::copy(std::byte* to, const std::byte* from, int64_t bytes) {
  std::copy_n(from, bytes, to);
}
void Device::download(void* to, const std::byte* from, int64_t bytes) {
  std::memcpy(to, from, bytes);
}
void Device::upload(std::byte* to, const void* from, int64_t bytes) {
  std::memcpy(to, from, bytes);
}

Client::Client(PluginFile file, std::function<void(const std::string&)> out_of_memory)
    : plugin(std::move(file)), out_of_memory_(std::move(out_of_memory)) {
  const std::vector<PJRT_NamedValue> options = optionsFor(plugin.file());
  handle = WEFT_PJRT(plugin, Client_Create, .create_options = options.data(),
                     .num_options = options.size())
               .client;
  const auto named = WEFT_PJRT(plugin, Client_PlatformName, .client = handle);
  platform.assign(named.platform_name, named.platform_name_size);
  const auto found = WEFT_PJRT(plugin, Client_AddressableDevices, .client = handle);
  for (PJRT_Device* each : std::span(found.addressable_devices, found.num_addressable_devices)) {
    if (deviceCount() + 1 < kMaxDevices)
      devices_.push_back(std::make_unique<Device>(*this, deviceCount(), each));
  }
  if (devices_.empty()) throw Unavailable("the plugin " + plugin.file().name + " finds no device");

  const auto release = WEFT_PJRT(plugin, Client_PlatformVersion, .client = handle);
  const char* flags = std::getenv("XLA_FLAGS");
  identity = platform + ' ' + std::string(release.platform_version, release.platform_version_size) +
             ' ' + devices_[0]->kind + ' ' + stampOf(plugin.file().path) + ' ' +
             (flags == nullptr ? "" : flags);

  // The plugin's threads must not be at work when its statics are destroyed.
  static const pid_t process = getpid();
  on_exit(
      [](int /*status*/, void* argument) {
        if (getpid() != process) return;
        auto& self = *static_cast<Client*>(argument);
        std::unique_lock lock(self.mutex_);
        self.ended_.wait_for(lock, kLongestClosing, [&] { return self.unfinished_ == 0; });
      },
      this);
}

void Client::raise(const PluginError& error, const std::string& context) const {
  const std::string message = context.empty() ? error.what() : context + ": " + error.what();
  if (error.code == PJRT_Error_Code_RESOURCE_EXHAUSTED) out_of_memory_(message);
  throw PluginError(message, error.code);
}

void Client::launched(std::span<PJRT_Event* const> events) {
  std::unique_lock lock(mutex_);
  unfinished_ += std::ssize(events);
  lock.unlock();
  for (PJRT_Event* event : events) {
    plugin.whenReady(event, [this](const PluginError* error) {
      const std::scoped_lock held(mutex_);
      if (error != nullptr && !error_) error_ = *error;
      --unfinished_;
      ended_.notify_all();
    });
  }
  lock.lock();
  ended_.wait(lock, [&] { return unfinished_ <= kMaxUnfinishedRuns * deviceCount(); });
}

bool Client::isIdle() const {
  const std::scoped_lock lock(mutex_);
  return unfinished_ == 0 && !error_;
}

void Client::wait(const std::function<void()>& now_and_then) {
  std::unique_lock lock(mutex_);
  while (!ended_.wait_for(lock, kInterruptInterval, [&] { return unfinished_ == 0; })) {
    lock.unlock();
    now_and_then();
    lock.lock();
  }
  if (const std::optional<PluginError> error = std::exchange(error_, std::nullopt)) raise(*error);
}

}  // namespace weft::pjrt
