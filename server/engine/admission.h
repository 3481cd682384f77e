#ifndef GATHERD_SERVER_ENGINE_ADMISSION_H_
#define GATHERD_SERVER_ENGINE_ADMISSION_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <list>
#include <stop_token>
#include <thread>

#include "base/mutex.h"
#include "kernels/tensor/buffer.h"
#include "server/async/waiter.h"
#include "server/engine/admission_policy.h"

namespace gatherd {

// Makes requests wait, in order of arrival, for the memory that other requests'
// inputs hold. admission_policy.h has the rule. Thread-safe.
class Admission {
 public:
  // One request's share. Destroy it after the memory that it stands for.
  class Claim {
   public:
    explicit Claim(Admission& admission) : admission_(admission) {}
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim();

    // Returns false if the request must Wait.
    bool TryAdmit(int64_t bytes);

    // Fails after `patience`, or at once if the requests that wait are holding
    // too much, of which this one holds `held`.
    Task<absl::Status> Wait(int64_t bytes, int64_t held,
                            std::chrono::milliseconds patience,
                            const std::stop_token& stop);

    // From now on the pool counts `bytes` more of the share, or all of it.
    void MarkAllocated(int64_t bytes = INT64_MAX);

   private:
    friend class Admission;

    Admission& admission_;
    Verdict verdict_ = Verdict::kWait;
    int64_t bytes_ = 0;
    int64_t promised_ = 0;  // Those of them that the pool does not count yet.
  };

  Admission(MemoryPool pool, std::function<int64_t()> reclaimable_bytes,
            ThreadPool& threads);
  ~Admission();

  // Wakes those that fit now. For whoever frees memory that no Claim stands
  // for.
  void Reconsider();

 private:
  using Clock = Condition::Clock;

  struct Entry {
    Claim& claim;
    int64_t bytes;
    int64_t held;
    Clock::time_point deadline;
    Waiter waiter;
    // While there is no room for it at all: when it is let in, to fail.
    Clock::time_point grace_end = Clock::time_point::max();
  };

  absl::Status Enqueue(Entry& entry);
  bool Withdraw(const Entry& entry);
  int64_t FreeBytes() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Admit(Claim& claim, int64_t bytes, Verdict verdict)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void WakeWaiters() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  int64_t& HeldIn(Verdict lane) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return lane == Verdict::kExpress ? express_ : regular_;
  }
  void KeepDeadlines();

  const MemoryPool pool_;
  const std::function<int64_t()> reclaimable_bytes_;
  ThreadPool& threads_;
  std::atomic<bool> has_waiters_ = false;  // Spares small requests the lock.

  Mutex mutex_;
  Condition deadlines_changed_;
  std::list<Entry*> waiting_ ABSL_GUARDED_BY(mutex_);  // The oldest first.
  int64_t regular_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t express_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t promised_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread deadline_keeper_;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_ADMISSION_H_
