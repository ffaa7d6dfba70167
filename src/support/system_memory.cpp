#include "support/system_memory.h"

#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <limits>
#include <string>

namespace weft {
namespace {

namespace fs = std::filesystem;

/// It leaves room for sums.
constexpr int64_t kUnlimited = std::numeric_limits<int64_t>::max() / 4;
/// A process can be moved to another group, and a group's limit changed.
constexpr std::chrono::seconds kLifeOfGroups{1};

/// `otherwise` if the file is missing, or says "max".
int64_t numberIn(const fs::path& file, int64_t otherwise = kUnlimited) {
  int64_t number = 0;
  return std::ifstream(file) >> number ? std::min(number, kUnlimited) : otherwise;
}

int64_t resourceLimit(int resource) {
  rlimit limit{};
  getrlimit(resource, &limit);
  return static_cast<int64_t>(std::min<rlim_t>(limit.rlim_cur, kUnlimited));
}

struct Machine {
  int64_t memory;
  int64_t swap;
  int64_t free_swap;
};

Machine machine() {
  struct sysinfo facts{};
  sysinfo(&facts);
  const auto bytes = [&](uint64_t units) { return static_cast<int64_t>(units * facts.mem_unit); };
  return {bytes(facts.totalram), bytes(facts.totalswap), bytes(facts.freeswap)};
}

}  // namespace

std::optional<std::string> fieldOf(const char* path, std::string_view name) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(name)) continue;
    const size_t start = line.find_first_not_of(" \t:", name.size());
    if (start != std::string::npos) return line.substr(start);
  }
  return std::nullopt;
}

const std::vector<SystemMemory::Group>& SystemMemory::groups() {
  const auto now = std::chrono::steady_clock::now();
  if (now < groups_expire_) return groups_;
  groups_expire_ = now + kLifeOfGroups;
  groups_.clear();
  std::ifstream lines(root_ / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string name;
  while (getline(lines, number, ':') && getline(lines, controllers, ':') && getline(lines, name)) {
    const bool is_unified = controllers.empty();
    if (!is_unified && controllers != "memory") continue;
    // In a container the group may be mounted as the root, whatever its name.
    for (fs::path path = fs::path(name).relative_path();; path = path.parent_path()) {
      const fs::path folder = root_ / "sys/fs/cgroup" / controllers / path;
      const int64_t limit =
          numberIn(folder / (is_unified ? "memory.max" : "memory.limit_in_bytes"));
      if (limit < kUnlimited) groups_.push_back({folder, limit, is_unified});
      if (path.empty()) break;
    }
  }
  return groups_;
}

int64_t SystemMemory::roomIn(const Group& group, int64_t wanted) {
  const auto read = [&](const char* name, int64_t otherwise) {
    return numberIn(group.folder / name, otherwise);
  };
  const int64_t unused =
      group.limit - read(group.is_unified ? "memory.current" : "memory.usage_in_bytes", 0);
  if (unused >= wanted) return unused;

  // Before it kills, the kernel drops cached files and swaps.
  int64_t reclaimable = 0;
  std::ifstream statistics(group.folder / "memory.stat");
  const std::string prefix = group.is_unified ? "" : "total_";
  std::string name;
  for (int64_t bytes = 0; statistics >> name >> bytes;) {
    if (name == prefix + "active_file" || name == prefix + "inactive_file" ||
        name == "slab_reclaimable") {
      reclaimable += bytes;
    }
  }
  const int64_t swap = group.is_unified
                           ? read("memory.swap.max", kUnlimited) - read("memory.swap.current", 0)
                           : read("memory.memsw.limit_in_bytes", kUnlimited) -
                                 read("memory.memsw.usage_in_bytes", 0) - unused;
  return unused + reclaimable + std::clamp<int64_t>(swap, 0, machine().free_swap);
}

int64_t SystemMemory::total() {
  const Machine own = machine();
  int64_t memory = own.memory;
  for (const Group& group : groups()) memory = std::min(memory, group.limit);
  return std::min({memory + own.swap, resourceLimit(RLIMIT_AS), resourceLimit(RLIMIT_DATA)});
}

int64_t SystemMemory::room(int64_t wanted) {
  int64_t room = wanted;
  const int64_t address_space = resourceLimit(RLIMIT_AS);
  const int64_t data = resourceLimit(RLIMIT_DATA);
  if (std::min(address_space, data) < kUnlimited) {
    // The first is the whole address space, and the last is data and stacks.
    std::array<int64_t, 6> pages{};
    std::ifstream sizes(root_ / "proc/self/statm");
    for (int64_t& count : pages) sizes >> count;
    const int64_t page = sysconf(_SC_PAGESIZE);
    room = std::min({room, address_space - (pages.front() * page), data - (pages.back() * page)});
  }
  for (const Group& group : groups()) room = std::min(room, roomIn(group, room));
  return room;
}

}  // namespace weft
