#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>

#include "runtime/inspect/cause.h"
#include "runtime/record/caller.h"
#include "runtime/record/check.h"
#include "runtime/team.h"
#include "support/thread_settings.h"

namespace weft {

/// A bar on a profiler's timeline, for as long as it exists.
class Span {
 public:
  virtual ~Span() = default;
};

/// What the runtime needs from the program that embeds it.
class Host {
 public:
  virtual ~Host() = default;

  /// How many threads the calling one wants its work to use.
  virtual int threadCount() const { return 1; }
  /// Has each of the others start on `worker`, and returns how many there are with the caller,
  /// which goes on. Only `team` calls these two.
  virtual int forkTeam(const Team::Worker& /*worker*/) { return 1; }
  /// Waits until they have returned from it.
  virtual void joinTeam() {}

  /// On whose behalf the calling thread records and waits.
  virtual Caller& caller() {
    thread_local const auto own = std::make_shared<Caller>();
    return *own;
  }
  /// Whether the program prefers results that repeat to speed, where they conflict.
  virtual bool wantsDeterminism() const { return false; }
  /// Called on the executor thread before its first work, and whenever the work comes from a thread
  /// that is set up in another way.
  virtual void setUpExecutorThread(const ThreadSettings& settings, const Affinity& affinity);

  /// Runs `wait`, which may sleep for long. An interpreter lets go of its lock here.
  virtual void block(const std::function<void()>& wait) { wait(); }
  /// Called now and then during a long wait, which it may end by throwing.
  virtual void checkInterrupt() {}
  /// Called on a thread that has waited for the executor. No lock is held.
  virtual void afterWait() {}
  /// The same, before it raises a failure that no other thread will.
  virtual void afterFailure(const Failure& /*failure*/) {}

  /// The exception that the program expects of a failed check.
  virtual std::exception_ptr errorOf(ErrorKind kind, const std::string& message) const {
    return kind == ErrorKind::Index ? std::make_exception_ptr(std::out_of_range(message))
                                    : std::make_exception_ptr(std::runtime_error(message));
  }
  /// Whether less work at a time might avoid the error.
  virtual bool isOutOfMemory(const std::exception_ptr& error) const;
  /// Words an error for a use of a value that was lost to it.
  virtual std::exception_ptr errorOfLoss(const std::exception_ptr& error) const { return error; }

  /// The user's line that the calling thread is working for. No lock may be held.
  virtual CallSite callSite() { return {}; }
  /// Throws the error for a wait that the program has forbidden.
  virtual void refuseSync(const std::string& message) { throw std::runtime_error(message); }
  /// Null unless a profiler is running. The name is `kind`, then `detail`.
  virtual std::unique_ptr<Span> span(std::string_view /*kind*/, std::string_view /*detail*/) {
    return nullptr;
  }
  /// While the result exists, a running profiler sees what the executor thread does.
  virtual std::unique_ptr<Span> borrowProfiler() { return nullptr; }

  /// Once it is set, the process is ending, and no work goes on.
  std::atomic<bool> is_closing = false;
  /// Those of the program's threads that wait for the executor, and so leave their cores to it.
  std::atomic<int> waiting_threads = 0;
  /// The executor thread's.
  Team team{*this};
};

}  // namespace weft
