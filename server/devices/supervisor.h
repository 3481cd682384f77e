#ifndef GATHERD_SERVER_DEVICES_SUPERVISOR_H_
#define GATHERD_SERVER_DEVICES_SUPERVISOR_H_

#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "server/devices/device.h"
#include "server/devices/worker_process.h"

namespace gatherd {

// How long to wait before the next worker, after this many were lost with no
// success in between. A faulting request costs two, so the first few are free.
std::chrono::milliseconds RestartDelay(int losses);

// Keeps one device's worker running, and decides who is to blame when it is
// lost: whatever was in flight runs again alone, and fails only if it then
// loses the worker once more. Thread-safe.
class Supervisor {
 public:
  using Lane = WorkerProcess::Lane;

  // Prepares a new worker before any operation may use it.
  using Restore = std::function<absl::Status(Lane&)>;

  // Starts the first worker in the background.
  Supervisor(std::string name, WorkerOptions options,
             std::vector<Buffer> result_areas, Restore restore);
  ~Supervisor();

  // Runs `operation`, which must be safe to repeat, on a free lane. Waits while
  // the worker is being replaced, unless that is known to take long.
  absl::Status Perform(absl::FunctionRef<absl::Status(Lane&)> operation,
                       const Cancellation& cancellation);

  // Says that a kernel has run, which ends a series of losses.
  void NoteSuccess();

  // Never blocks.
  void Free(worker::BufferId buffer);

  // All but the byte counters.
  DeviceState state() const;

 private:
  absl::StatusOr<Lane*> Enter(bool alone, const Cancellation& cancellation);
  void Leave(Lane* lane, const absl::Status& outcome);
  bool Idle() const { return free_lanes_.size() == result_areas_.size(); }

  // These run on the supervisor's own thread.
  void Supervise();
  absl::Status RunWorker(int64_t generation);
  void Watch(WorkerProcess& worker);

  const std::string name_;
  const WorkerOptions options_;
  const std::vector<Buffer> result_areas_;
  const Restore restore_;

  mutable std::mutex mutex_;  // Guards all below.
  std::condition_variable changed_;
  DeviceHealth health_ = DeviceHealth::kStarting;
  absl::Status last_loss_;
  WorkerProcess* worker_ = nullptr;
  std::vector<Lane*> free_lanes_;
  int waiting_to_be_alone_ = 0;
  bool running_alone_ = false;
  int losses_ = 0;
  int64_t restarts_ = 0;
  bool stopping_ = false;

  std::thread thread_;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_DEVICES_SUPERVISOR_H_
