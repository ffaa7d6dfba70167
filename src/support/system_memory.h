#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace weft {

/// From a file of lines such as "name: value".
std::optional<std::string> fieldOf(const char* path, std::string_view name);

/// The limits that Linux puts on this process's memory: its resource limits and its control groups.
/// Past the first, allocations fail anywhere in the process. Past the second, it is killed.
class SystemMemory {
 public:
  /// `root` stands for "/".
  explicit SystemMemory(std::filesystem::path root = "/") : root_(std::move(root)) {}

  /// The most that the process could ever have: the machine's memory and swap, or a limit.
  int64_t total();
  /// How many more bytes the limits allow, up to `wanted`. Asking for less is quicker.
  int64_t room(int64_t wanted);

 private:
  struct Group {
    std::filesystem::path folder;
    int64_t limit;
    bool is_unified;
  };

  /// Those that have a limit, from the process's own up to the root.
  const std::vector<Group>& groups();
  static int64_t roomIn(const Group& group, int64_t wanted);

  std::filesystem::path root_;
  std::vector<Group> groups_;
  std::chrono::steady_clock::time_point groups_expire_;
};

}  // namespace weft
