#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>

#include "support/immovable.h"

namespace weft {

class Host;

/// Work is estimated in nanoseconds on one thread. Waking the team for less than this does not pay.
inline constexpr int64_t kBriefWork = 30'000;

/// While one exists, the calling thread does all of its tasks itself, and leaves the team alone.
class Solo : Immovable {
 public:
  Solo();
  ~Solo();

  static bool isOn();

 private:
  bool was_on_;
};

/// The host's threads, as the executor uses them for work of its own.
///
/// Left to itself, an idle OpenMP thread either spins for milliseconds, on a core that the program
/// needs, or falls asleep between any two kernels. So they are gathered once, and then wait here:
/// they stay awake between kernels, and sleep soon after the last. A member that comes too late for
/// a job is not waited for.
class Team {
 public:
  /// It is told its member's number, and how many are asked.
  using Worker = std::function<void(int, int)>;

  explicit Team(Host& host) : host_(host) {}

  /// Work that has a head start shares the cores with the program. If there is none to spare, one
  /// member then stands down until the program waits: all would wait for whoever had lost its core.
  void setHeadStart(bool has_head_start) { has_head_start_ = has_head_start; }
  /// Calls that member to the job that is under way, if the program has begun to wait. The leader
  /// does so between its tasks. Woken by the program, whose core is not yet free, the member would
  /// queue behind the leader and leave that core idle.
  void callLastIfFree();

  /// How many threads the calling one's work is to be cut for.
  int threads() const;
  /// Into how many tasks `work` is best cut. The more threads wait for a step, the less of it is
  /// worth sharing, and the shorter its last task has to be.
  int64_t tasksFor(int64_t work) const;

  /// Runs `worker` on the caller. The others, up to `most` in all, may run it too, even twice. That
  /// suits `parallelFor`.
  void run(int64_t most, const Worker& worker);
  /// Runs `worker` once on each member. It must not throw.
  void runOnEach(const Worker& worker);

  /// Whether `work` would be done soon enough if a guest led the members that are gathered.
  bool suitsGuest(int64_t work) const;
  /// While one exists, another thread leads in place of the executor's. The members stay as they
  /// are, since only the executor's can gather them or part with them.
  class Guest : Immovable {
   public:
    explicit Guest(Team& team) : team_(team) { team.has_guest_ = true; }
    ~Guest() { team_.has_guest_ = false; }

   private:
    Team& team_;
  };

  void gather();
  /// Gives the threads back to the host. It has to come before the caller runs a library, which
  /// would otherwise have none.
  void part();
  /// In the child of a fork, which has none of the threads.
  void forgetMembers();
  /// How many jobs it has been given.
  uint64_t jobs() const { return jobs_; }

 private:
  struct Job {
    const Worker& worker;
    int size;
  };

  /// Members count themselves in and out of a job on lines of their own, or all would queue at one.
  struct alignas(64) Seat {
    std::atomic<int> busy = 0;
  };

  bool isProgramOnACore() const;
  void serve(int member, int size);

  Host& host_;
  /// Zero unless it is gathered.
  int size_ = 0;
  uint64_t jobs_ = 0;
  bool has_guest_ = false;
  /// Whether the job under way has yet to call the member that may stand down.
  bool awaits_last_ = false;
  Worker serve_ = [this](int member, int size) { serve(member, size); };
  std::atomic<bool> fills_cores_ = false;
  std::atomic<bool> has_head_start_ = false;
  /// These change with each call for the members, and for the one that may stand down.
  alignas(64) std::atomic<uint32_t> calls_ = 0;
  std::atomic<uint32_t> calls_for_last_ = 0;
  std::atomic<const Job*> job_ = nullptr;
  /// The size of the latest job.
  std::atomic<int> asked_ = 0;
  /// Where the leader was when it last called the member that may stand down.
  std::atomic<int> leaders_core_ = -1;
  std::atomic<bool> is_dismissed_ = false;
  std::array<Seat, 64> seats_;
};

/// Refers to a function of a task's number. Unlike a `std::function`, it allocates nothing.
class TaskRef {
 public:
  template <std::invocable<int64_t> Function>
  TaskRef(const Function& function)  // NOLINT(google-explicit-constructor)
      : function_(&function), call_([](const void* erased, int64_t number) {
          (*static_cast<const Function*>(erased))(number);
        }) {}

  void operator()(int64_t number) const { call_(function_, number); }

 private:
  const void* function_;
  void (*call_)(const void*, int64_t);
};

/// Calls `task` for each number below `count`. A thread starts on a share of its own, so that one
/// kernel finds in its cache what the last one left there. It then helps the others, because they
/// share the cores with the recording thread. An exception is passed on once all have stopped.
/// Tasks run `Solo`.
void parallelFor(Team& team, int64_t count, TaskRef task);

}  // namespace weft
