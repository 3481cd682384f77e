#ifndef GATHERD_SERVER_DEVICES_SUPERVISOR_H_
#define GATHERD_SERVER_DEVICES_SUPERVISOR_H_

#include <array>
#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/mutex.h"
#include "server/async/broadcast.h"
#include "server/async/fair_queue.h"
#include "server/async/waiter.h"
#include "server/devices/device.h"
#include "server/devices/worker_process.h"

namespace gatherd {

// How long to wait before the next worker, after this many were lost with no
// success in between. A faulting request costs two, so the first few are free.
std::chrono::milliseconds RestartDelay(int losses);

// Keeps one device's worker running, and decides who is to blame when it is
// lost: whatever was in flight runs again alone, and fails only if it then
// loses the worker once more. It has a thread for each of the worker's lanes,
// and operations wait in a queue, so a device that hangs holds no other thread.
// Thread-safe.
class Supervisor {
 public:
  using Lane = WorkerProcess::Lane;

  using Operation = absl::FunctionRef<absl::Status(Lane&)>;

  // Prepares a new worker before any operation may use it.
  using Restore = std::function<absl::Status(Lane&)>;

  // Starts no worker until an operation needs one.
  Supervisor(std::string name, WorkerOptions options, std::vector<Buffer> areas,
             Restore restore, ThreadPool& threads, Broadcast& health_changes);
  ~Supervisor();

  // Runs `operation`, which must be safe to repeat, on a free lane. Waits while
  // the worker is being replaced, unless that is known to take long. The caller
  // may go on on the lane's thread, and must take long work elsewhere.
  Task<absl::Status> Perform(Operation operation, const Requester& requester);

  // Says that a kernel has run, which ends a series of losses.
  void NoteSuccess();

  // Never blocks.
  void Free(worker::BufferId buffer);

  // All but the byte counters.
  DeviceState state() const;

 private:
  using Clock = Condition::Clock;

  struct Attempt {
    Operation operation;
    bool alone;
    Waiter waiter;
  };

  // A lane thread's next piece of work. With no attempt, it is to send the
  // frees.
  struct Turn {
    Lane* lane;
    Attempt* attempt;
  };

  absl::Status Enqueue(Attempt& attempt, ClientId client);
  bool Idle() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return free_lanes_.size() == areas_.size();
  }
  void SetHealth(DeviceHealth health) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status RestingError() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // These run on the lanes' threads.
  void ServeQueue();
  void SpinForAttempt();
  std::optional<Turn> AwaitTurn();  // Nothing once we are stopping.
  Turn TakeTurn(Attempt* attempt) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void EndTurn(Lane* lane, const absl::Status& outcome);

  // These run on the supervisor's own thread.
  void Supervise();
  bool AwaitFirstUse();  // False once we are stopping.
  absl::Status RunWorker(int64_t generation);
  void Adopt(WorkerProcess& worker);
  absl::Status Retire(WorkerProcess& worker);
  bool RestAfter(const absl::Status& loss);  // False once we are stopping.

  const std::string name_;
  const WorkerOptions options_;
  const std::vector<Buffer> areas_;
  const Restore restore_;
  ThreadPool& threads_;
  Broadcast& health_changes_;

  // The next worker, which only the supervisor's thread touches.
  std::unique_ptr<WorkerProcess> spare_;

  std::atomic<int64_t> enqueued_ = 0;   // Attempts so far; for spinning on.
  Spinner spinner_{worker::kSpinTime};  // Of whoever has set `spinning_`.

  mutable Mutex mutex_;
  Condition turn_possible_;     // For the lanes' threads.
  Condition idle_or_stopping_;  // For the supervisor's.
  DeviceHealth health_ ABSL_GUARDED_BY(mutex_) = DeviceHealth::kStarting;
  absl::Status last_loss_ ABSL_GUARDED_BY(mutex_);
  WorkerProcess* worker_ ABSL_GUARDED_BY(mutex_) = nullptr;
  std::vector<Lane*> free_lanes_ ABSL_GUARDED_BY(mutex_);
  FairQueue<Attempt*> queue_ ABSL_GUARDED_BY(mutex_);
  Clock::time_point last_turn_ ABSL_GUARDED_BY(mutex_);
  bool spinning_ ABSL_GUARDED_BY(mutex_) = false;
  bool running_alone_ ABSL_GUARDED_BY(mutex_) = false;
  int losses_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t restarts_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;

  std::array<std::jthread, worker::kLanes> lane_threads_;
  std::jthread thread_;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_DEVICES_SUPERVISOR_H_
