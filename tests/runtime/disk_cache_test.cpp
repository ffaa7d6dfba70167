#include "runtime/cache/disk_cache.h"

#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>
#include <sstream>
#include <thread>

#include "support/digest.h"

namespace weft::testing {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kBlock = 4096;
constexpr uid_t kOtherUser = 54321;

class DiskCacheTest : public ::testing::Test {
 protected:
  void SetUp() override {
    std::string name = fs::temp_directory_path() / "weft-test-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    root = name;
    folder = root / "cache" / "weft";
  }
  void TearDown() override { fs::remove_all(root); }

  /// Hit or miss, the code must be right.
  static bool hits(DiskCache& cache, const std::string& key) {
    bool made = false;
    const std::string code = cache.findOrMake(key, [&] {
      made = true;
      return "code for " + key;
    });
    EXPECT_EQ(code, "code for " + key);
    return !made;
  }
  /// As a new process would ask.
  bool hits(const std::string& key, const std::string& version = "1") {
    DiskCache cache(folder, version);
    return hits(cache, key);
  }

  std::vector<fs::path> files() const { return {fs::directory_iterator(folder), {}}; }
  fs::path onlyEntry() {
    EXPECT_FALSE(hits("a"));
    return files().at(0);
  }
  static std::string contentsOf(const fs::path& file) {
    return (std::ostringstream() << std::ifstream(file).rdbuf()).str();
  }

  fs::path root;
  fs::path folder;
};

TEST_F(DiskCacheTest, FindsOnlyTheSameKeyOfTheSameVersion) {
  const fs::path entry = onlyEntry();
  EXPECT_TRUE(hits("a"));
  EXPECT_FALSE(hits("b"));
  EXPECT_FALSE(hits("a", "2"));
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(entry).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(DiskCacheTest, KeepsNothingWithoutAVersion) {
  EXPECT_FALSE(hits("a", ""));
  EXPECT_FALSE(fs::exists(folder));
  EXPECT_FALSE(buildId().empty());
}

TEST_F(DiskCacheTest, EveryTruncationAndFlippedByteIsAMissThatRepairsIt) {
  const fs::path entry = onlyEntry();
  const std::string whole = contentsOf(entry);
  for (size_t at = 0; at < whole.size(); ++at) {
    std::string flipped = whole;
    flipped[at] ^= 1;
    for (const std::string& damaged : {flipped, whole.substr(0, at), whole + whole[at]}) {
      std::ofstream(entry) << damaged;
      EXPECT_FALSE(hits("a")) << at;
      EXPECT_TRUE(hits("a")) << at;
    }
  }
}

TEST_F(DiskCacheTest, AnotherKeysEntryUnderTheSameNameIsAMiss) {
  const fs::path entry = onlyEntry();
  fs::remove(entry);
  hits("b");
  fs::rename(files().at(0), entry);
  EXPECT_FALSE(hits("a"));
}

TEST_F(DiskCacheTest, AnEntryMustBeAPlainFile) {
  const fs::path entry = onlyEntry();
  fs::rename(entry, root / "moved");
  fs::create_symlink(root / "moved", entry);
  EXPECT_FALSE(hits("a"));
  fs::remove(entry);
  ASSERT_EQ(mkfifo(entry.c_str(), S_IRWXU), 0);
  EXPECT_FALSE(hits("a"));
  fs::remove(entry);
  fs::create_directory(entry);
  EXPECT_FALSE(hits("a"));
  EXPECT_EQ(files(), std::vector{entry});
}

TEST_F(DiskCacheTest, RefusesWhatOthersMayWrite) {
  const fs::path entry = onlyEntry();
  for (const fs::perms extra : {fs::perms::group_write, fs::perms::others_write}) {
    fs::permissions(entry, extra, fs::perm_options::add);
    EXPECT_FALSE(hits("a"));
    fs::permissions(folder, extra, fs::perm_options::add);
    EXPECT_FALSE(hits("a") || hits("b"));
    fs::permissions(folder, extra, fs::perm_options::remove);
    EXPECT_TRUE(hits("a"));
  }
  EXPECT_EQ(files(), std::vector{entry});
}

TEST_F(DiskCacheTest, RefusesWhatAnotherUserOwns) {
  const fs::path entry = onlyEntry();
  if (chown(entry.c_str(), kOtherUser, -1) != 0) GTEST_SKIP() << "only root can give files away";
  EXPECT_FALSE(hits("a"));
  ASSERT_EQ(chown(folder.c_str(), kOtherUser, -1), 0);
  EXPECT_FALSE(hits("a"));
}

TEST_F(DiskCacheTest, AReadOnlyFolderStillServesWhatItHas) {
  // Permissions do not bind root.
  const uid_t user = geteuid();
  if (user == 0 && (chown(root.c_str(), kOtherUser, -1) != 0 || seteuid(kOtherUser) != 0)) {
    GTEST_SKIP() << "there is no ordinary user to run as";
  }
  hits("a");
  fs::permissions(folder, fs::perms::owner_write, fs::perm_options::remove);
  EXPECT_TRUE(hits("a"));
  EXPECT_FALSE(hits("b") || hits("b"));
  DiskCache below(folder / "below", "1");
  EXPECT_FALSE(hits(below, "a") || hits(below, "a"));
  fs::permissions(folder, fs::perms::owner_write, fs::perm_options::add);
  ASSERT_EQ(seteuid(user), 0);
}

TEST_F(DiskCacheTest, APathThatIsAFileIsLeftAlone) {
  folder = root / "file";
  std::ofstream(folder) << "text";
  EXPECT_FALSE(hits("a") || hits("a"));
  EXPECT_EQ(contentsOf(folder), "text");
}

TEST_F(DiskCacheTest, SurvivesTheDeletionOfItsFolder) {
  DiskCache cache(folder, "1");
  hits(cache, "a");
  fs::remove_all(folder);
  EXPECT_FALSE(hits(cache, "a"));
  EXPECT_TRUE(hits(cache, "a"));
}

TEST_F(DiskCacheTest, EvictsItsOwnLeastRecentlyUsedFilesAndNoOthers) {
  const std::string entry = onlyEntry();
  const std::string draft = entry + ".12.3";
  const std::vector<std::string> foreign{entry + ".backup", folder / "notes.weft-kernel"};
  for (const std::string& file : {draft, foreign[0], foreign[1]}) std::ofstream(file) << "text";

  DiskCache cache(folder, "1", 8 * kBlock);
  for (int key = 0; key < 40; ++key) {
    // Clocks of file systems are coarse, so time is made to pass.
    for (const fs::path& file : files()) {
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::minutes(1));
    }
    EXPECT_TRUE(hits(cache, "a"));
    hits(cache, std::to_string(key));
    EXPECT_LE(files().size(), 8 + foreign.size());
  }
  EXPECT_TRUE(hits(cache, "39") && hits(cache, "35"));
  EXPECT_FALSE(hits(cache, "0") || fs::exists(draft));
  for (const std::string& file : foreign) EXPECT_EQ(contentsOf(file), "text");
}

TEST_F(DiskCacheTest, WritersAndEvictionsMayOverlap) {
  DiskCache first(folder, "1", 16 * kBlock);
  DiskCache second(folder, "1", 16 * kBlock);
  std::vector<std::jthread> threads;
  for (DiskCache* cache : {&first, &first, &second, &second}) {
    threads.emplace_back([cache] {
      for (int round = 0; round < 300; ++round) hits(*cache, std::to_string(round % 20));
    });
  }
  threads.clear();
  for (const fs::path& file : files()) EXPECT_EQ(file.extension(), ".weft-kernel");
}

}  // namespace
}  // namespace weft::testing
