// The asynchronous core, which every call waits on.
//
// One thread at a time polls the medium, for all. A blocking caller
// does so itself if nobody else is, which saves waking another thread twice per
// call. Calls that suspend go on on the reactor's own thread, which exists only
// while there are such calls, and which polls when no caller does.

#ifndef GATHERD_CLIENT_CPP_INTERNAL_REACTOR_H_
#define GATHERD_CLIENT_CPP_INTERNAL_REACTOR_H_

#include <coroutine>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "base/mutex.h"
#include "base/task.h"
#include "client/cpp/internal/fork.h"
#include "client/cpp/internal/medium.h"
#include "client/cpp/internal/patience.h"

namespace gatherd::internal {

class Reactor : public std::enable_shared_from_this<Reactor> {
 public:
  class Waiter;

 private:
  using Timers = std::multimap<Clock::time_point, Waiter*>;

 public:
  // It runs under the lock.
  class Errand {
   public:
    virtual ~Errand() = default;
    virtual void RunErrand() = 0;
  };

  // Something that nobody waits for any more, but that the medium has yet to
  // let go of.
  class Orphan {
   public:
    virtual ~Orphan() = default;
    virtual bool Settle() = 0;  // Returns whether it may be destroyed.
  };

  // One call's wait for one thing. The lock guards it.
  class Waiter {
   public:
    // One of very many had better be `dormant`: suspended, it then wakes for
    // its deadline or a stop, but not to poll the user's callbacks.
    explicit Waiter(bool dormant) : dormant_(dormant) {}
    Waiter() = default;

    bool finished() const { return finished_; }

   private:
    friend class Reactor;

    bool dormant_ = false;
    bool finished_ = false;
    bool interrupted_ = false;
    Condition wake_;                     // If it blocks.
    std::coroutine_handle<> coroutine_;  // While it is suspended.
    Timers::iterator timer_;             // Likewise.
    bool finished_when_woken_ = false;   // Needs no lock.
  };

  // Goes on on the reactor's thread, at `until` or when the waiter is woken.
  // NOLINTBEGIN(readability-identifier-naming)
  struct Suspension : std::suspend_always {
    bool await_suspend(std::coroutine_handle<> coroutine) const {
      return reactor.Suspend(waiter, until, coroutine);
    }

    Reactor& reactor;
    Waiter& waiter;
    Clock::time_point until;
  };
  // NOLINTEND(readability-identifier-naming)

  explicit Reactor(std::unique_ptr<Medium> medium)
      : medium_(std::move(medium)) {}

  // Guards the medium and its calls, too.
  Mutex& mutex() ABSL_LOCK_RETURNED(mutex_) { return mutex_; }
  Medium& medium() { return *medium_; }

  // Whether it is that of a process which has forked this one. If so, nothing
  // may use or destroy it.
  bool inherited() const { return fork_depth_ != ForkDepth(); }

  // Whether this thread is some reactor's own.
  static bool OnOwnThread();

  // Waits until `waiter` is finished or `until` has come, unless patience runs
  // out first.
  Task<absl::Status> Await(Waiter& waiter, Patience& patience,
                           Clock::time_point until = Clock::time_point::max());

  // Makes all who wait check their patience.
  void InterruptAll();

  // Handles what has come, and then waits until `until` for the orphans.
  void CatchUp(Clock::time_point until);

  // These three need the lock.
  void Finish(Waiter& waiter);
  void Adopt(std::unique_ptr<Orphan> orphan);
  // Runs `errand` before the next poll, and after the coroutines that are
  // ready.
  void Defer(Errand& errand);

 private:
  bool Block(Waiter& waiter, Clock::time_point until);
  bool Suspend(Waiter& waiter, Clock::time_point until,
               std::coroutine_handle<> coroutine);
  void Wake(Waiter& waiter) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Handles what comes next, unless `until` comes first. `poller` is null for
  // the thread.
  bool Poll(const Waiter* poller, Clock::time_point until, bool may_spin)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CompleteDeferred() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void HandPollingOver() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  void RouseThread() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RunThread();
  bool HasWorkForThread() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Gives false if the thread is to end. May give no coroutine.
  bool TakeReady(std::vector<std::coroutine_handle<>>& ready,
                 Clock::time_point idle_end);

  const int64_t fork_depth_ = ForkDepth();
  const std::unique_ptr<Medium> medium_;

  Mutex mutex_;
  bool polling_ ABSL_GUARDED_BY(mutex_) = false;
  const Waiter* polling_for_ ABSL_GUARDED_BY(mutex_) = nullptr;
  std::vector<Waiter*> blocked_ ABSL_GUARDED_BY(mutex_);
  Timers suspended_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::coroutine_handle<>> ready_ ABSL_GUARDED_BY(mutex_);
  std::vector<Errand*> deferred_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::unique_ptr<Orphan>> orphans_ ABSL_GUARDED_BY(mutex_);
  bool has_thread_ ABSL_GUARDED_BY(mutex_) = false;
  Condition thread_wake_;
  Condition orphans_gone_;
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_REACTOR_H_
