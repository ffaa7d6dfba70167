#include "support/system_memory.h"

#include <gtest/gtest.h>

#include <fstream>

namespace weft::testing {
namespace {

/// The files that Linux shows of control groups.
class ControlGroups : public ::testing::Test {
 protected:
  ~ControlGroups() override { std::filesystem::remove_all(root); }

  void write(const std::filesystem::path& file, const std::string& text) const {
    std::filesystem::create_directories((root / file).parent_path());
    std::ofstream(root / file) << text;
  }

  static constexpr int64_t kPlenty = 1'000'000;
  std::filesystem::path root =
      std::filesystem::temp_directory_path() / ("weft-groups-" + std::to_string(getpid()));
};

TEST_F(ControlGroups, TheTightestAncestorCountsAndCachedFilesDoNot) {
  write("proc/self/cgroup", "0::/job/task\n");
  write("sys/fs/cgroup/job/task/memory.max", "max\n");
  write("sys/fs/cgroup/job/memory.max", "9000\n");
  write("sys/fs/cgroup/job/memory.current", "8000\n");
  write("sys/fs/cgroup/job/memory.swap.max", "0\n");
  write("sys/fs/cgroup/job/memory.stat", "anon 7700\nactive_file 100\ninactive_file 200\n");
  write("sys/fs/cgroup/memory.max", "50000\n");
  SystemMemory system(root);
  EXPECT_EQ(system.room(kPlenty), 1300);
  EXPECT_EQ(system.room(10), 10);
}

TEST_F(ControlGroups, AContainerMayMountItsOwnGroupAsTheRoot) {
  write("proc/self/cgroup", "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9000\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "8000\n");
  write("sys/fs/cgroup/memory/memory.memsw.limit_in_bytes", "9000\n");
  write("sys/fs/cgroup/memory/memory.memsw.usage_in_bytes", "8000\n");
  write("sys/fs/cgroup/memory/memory.stat", "inactive_file 5\ntotal_inactive_file 200\n");
  EXPECT_EQ(SystemMemory(root).room(kPlenty), 1200);
}

}  // namespace
}  // namespace weft::testing
