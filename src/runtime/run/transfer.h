#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>

#include "runtime/memory/pool.h"

namespace weft {

/// Bytes on their way between processes. A library call starts one and returns at once, with the
/// memory that it will fill. Only what reads that memory waits for it.
class Transfer {
 public:
  /// Who waits for it, even if nothing reads its memory.
  enum class Awaited : uint8_t { Never, AtExit, BySync };

  explicit Transfer(Awaited awaited) : awaited(awaited) {}

  /// The same bytes, marked as being filled by `transfer`.
  static Memory filledBy(std::shared_ptr<Transfer> transfer, Memory memory);
  /// Null for ordinary memory.
  static Transfer* filling(const Memory& memory);
  /// False in a program that has never had one.
  static bool areInUse();

  /// `last_step` is left to whoever first needs the bytes. Only the first ending counts.
  void succeed(std::function<void()> last_step);
  /// With `is_raised`, the program hears of the cause in another way.
  void fail(std::exception_ptr error, bool is_raised = false);

  /// Returns whether it ended within `patience`.
  bool wait(std::chrono::milliseconds patience);
  /// Waits for as long as it takes, and throws if it failed.
  void finish();
  /// Null unless it has failed. Asking does not count as raising it.
  std::exception_ptr error();
  /// Whether it has ended, and has no error left to raise.
  bool isSettled();

  std::atomic<Awaited> awaited;

 private:
  std::mutex mutex_;
  std::condition_variable ended_;
  bool has_ended_ = false;
  bool is_raised_ = false;
  std::exception_ptr error_;
  std::function<void()> last_step_;
};

}  // namespace weft
