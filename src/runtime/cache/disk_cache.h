#pragma once

#include <filesystem>
#include <functional>
#include <mutex>
#include <string>

namespace weft {

/// Maps keys to object code, in a folder that any number of threads and processes may share.
///
/// Nothing that goes wrong with the folder is an error: the code is just made again. Since what it
/// returns gets run, it trusts only a folder and files that no other user can have written.
class DiskCache {
 public:
  static constexpr int64_t kDefaultCapacity = int64_t{64} << 20;

  /// The folder that the environment asks for, which is empty if it asks for none.
  static std::filesystem::path usersFolder();

  /// Entries of another `version` are never found. With no folder or no version, nothing is kept.
  DiskCache(std::filesystem::path folder, std::string version, int64_t capacity = kDefaultCapacity);

  /// The code that is kept for `key`, or else what `make` returns, which is kept from then on.
  /// Each family of kernels starts its keys with its own name.
  std::string findOrMake(std::string_view key, const std::function<std::string()>& make);

  /// Not while another thread uses it.
  void moveTo(std::filesystem::path folder, bool is_read_only);

 private:
  void makeRoom(int folder, int64_t bytes);

  std::filesystem::path folder_;
  bool is_read_only_ = false;
  std::string version_;
  int64_t capacity_;
  std::mutex mutex_;
  /// What may be written before the folder is measured again.
  int64_t allowance_ = 0;
};

}  // namespace weft
