#include "runtime/cache/disk_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "support/bytes.h"
#include "support/debug.h"
#include "support/digest.h"
#include "support/immovable.h"
#include "support/ints.h"

// An entry is named by the digest of its label, which is the version and the key. It holds a
// checksum of the rest, the label in full, and the code.

namespace weft {
namespace {

constexpr std::string_view kEntrySuffix = ".weft-kernel";
constexpr int64_t kDiskBlock = 4096;

/// Files are reached through their open folder, so what was checked is what is used.
class Descriptor : Immovable {
 public:
  explicit Descriptor(int number) : number_(number) {}
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int operator*() const { return number_; }

  /// Nothing, unless it is open, is the user's own, and no one else may write to it.
  std::optional<struct stat> statusIfPrivate() const {
    struct stat status{};
    if (number_ < 0 || fstat(number_, &status) != 0) return std::nullopt;
    if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
      return std::nullopt;
    }
    return status;
  }

 private:
  int number_;
};

int openFolder(const std::filesystem::path& folder) {
  constexpr int kFlags = O_RDONLY | O_DIRECTORY | O_CLOEXEC;
  if (const int number = open(folder.c_str(), kFlags); number >= 0) return number;
  std::filesystem::path partial;
  for (const std::filesystem::path& part : folder) mkdir((partial /= part).c_str(), S_IRWXU);
  return open(folder.c_str(), kFlags);
}

std::optional<std::string> readEntry(int folder, const std::string& name, std::string_view label,
                                     int64_t most_bytes) {
  // Opening a pipe would otherwise block.
  const Descriptor file(
      openat(folder, name.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  const std::optional<struct stat> status = file.statusIfPrivate();
  if (!status || !S_ISREG(status->st_mode) || status->st_size > most_bytes) return std::nullopt;
  std::string bytes(status->st_size, '\0');
  if (bytes.size() < kDigestLength || read(*file, bytes.data(), bytes.size()) != status->st_size) {
    return std::nullopt;
  }
  const std::string_view body = std::string_view(bytes).substr(kDigestLength);
  if (!body.starts_with(label) || !bytes.starts_with(digestOf(body))) return std::nullopt;
  // The time of last use decides what is evicted.
  futimens(*file, nullptr);
  return std::string(body.substr(label.size()));
}

/// There is no fsync: the checksum finds an entry that a crash has torn.
bool writeEntry(int folder, const std::string& name, std::string_view bytes) {
  static std::atomic<uint64_t> serial = 0;
  const std::string draft = name + '.' + std::to_string(getpid()) + '.' + std::to_string(serial++);
  const Descriptor file(
      openat(folder, draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (*file < 0) return false;
  if (write(*file, bytes.data(), bytes.size()) == std::ssize(bytes) &&
      renameat(folder, draft.c_str(), folder, name.c_str()) == 0) {
    return true;
  }
  unlinkat(folder, draft.c_str(), 0);
  return false;
}

/// An entry, or a draft of one that a killed process may have left.
bool isCachesOwn(std::string_view name) {
  if (name.find_first_not_of("0123456789abcdef") != kDigestLength) return false;
  name.remove_prefix(kDigestLength);
  return name.starts_with(kEntrySuffix) &&
         name.find_first_not_of(".0123456789", kEntrySuffix.size()) == std::string_view::npos;
}

int64_t spaceFor(int64_t bytes) {
  return std::max<int64_t>(ceilDiv(bytes, kDiskBlock), 1) * kDiskBlock;
}

/// Deletes the least recently used entries, until the others take at most `bytes`.
void evictDownTo(int folder, int64_t bytes) {
  struct Entry {
    std::pair<int64_t, int64_t> last_use;
    int64_t space;
    std::string name;
  };
  const int listed = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (listed < 0) return;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(fdopendir(listed), closedir);
  if (!listing) {
    close(listed);
    return;
  }
  std::vector<Entry> entries;
  while (const dirent* item = readdir(listing.get())) {
    struct stat status{};
    if (isCachesOwn(item->d_name) &&
        fstatat(folder, item->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISREG(status.st_mode)) {
      entries.push_back({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec},
                         spaceFor(status.st_size),
                         item->d_name});
    }
  }
  std::ranges::sort(entries, std::greater(), &Entry::last_use);
  for (const Entry& entry : entries) {
    bytes -= entry.space;
    if (bytes < 0) unlinkat(folder, entry.name.c_str(), 0);
  }
}

void reportUnused(const std::filesystem::path& folder, const char* reason) {
  if (isDebugging(DebugLevel::Compiles)) {
    debugPrint("not keeping a kernel in " + folder.string() + ", which " + reason);
  }
}

}  // namespace

std::filesystem::path DiskCache::usersFolder() {
  if (const char* chosen = std::getenv("WEFT_CACHE_DIR")) {
    // The program may change its working directory later. An empty path stays empty.
    std::error_code ignored;
    return std::filesystem::absolute(chosen, ignored);
  }
  for (const auto& [variable, below] :
       {std::pair("XDG_CACHE_HOME", "weft"), {"HOME", ".cache/weft"}}) {
    const char* base = std::getenv(variable);
    if (base != nullptr && base[0] == '/') return std::filesystem::path(base) / below;
  }
  return {};
}

DiskCache::DiskCache(std::filesystem::path folder, std::string version, int64_t capacity)
    : folder_(std::move(folder)), version_(std::move(version)), capacity_(capacity) {}

void DiskCache::moveTo(std::filesystem::path folder, bool is_read_only) {
  folder_ = std::move(folder);
  is_read_only_ = is_read_only;
  allowance_ = 0;
}

std::string DiskCache::findOrMake(std::string_view key, const std::function<std::string()>& make) {
  if (folder_.empty() || version_.empty()) return make();
  const Descriptor folder(openFolder(folder_));
  if (!folder.statusIfPrivate()) {
    reportUnused(folder_, "is not a folder that only this user can write to");
    return make();
  }
  std::string label;
  appendToKey(label, version_);
  appendToKey(label, key);
  const std::string name = digestOf(label).append(kEntrySuffix);
  if (std::optional<std::string> code = readEntry(*folder, name, label, capacity_)) return *code;

  std::string code = make();
  const std::string body = label + code;
  const std::string entry = digestOf(body) + body;
  const int64_t space = spaceFor(std::ssize(entry));
  if (space > capacity_ || is_read_only_) return code;
  makeRoom(*folder, space);
  if (!writeEntry(*folder, name, entry)) reportUnused(folder_, "is full or read-only");
  return code;
}

/// Measuring the folder takes a system call for each entry, so it makes room for many at once.
void DiskCache::makeRoom(int folder, int64_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (bytes > allowance_) {
    allowance_ = std::max(bytes, capacity_ / 16);
    evictDownTo(folder, capacity_ - allowance_);
  }
  allowance_ -= bytes;
}

}  // namespace weft
