#ifndef GATHERD_SERVER_DEVICES_WORKER_PROCESS_H_
#define GATHERD_SERVER_DEVICES_WORKER_PROCESS_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/event_fd.h"
#include "base/mutex.h"
#include "base/process.h"
#include "base/spinner.h"
#include "base/unique_fd.h"
#include "kernels/tensor/buffer.h"
#include "server/devices/worker_options.h"
#include "server/worker/protocol.h"

namespace gatherd {

// Whether a status means that the worker is gone: PoisonedError if it faulted,
// crashed or hung, and ABORTED if something outside killed it.
bool IsWorkerLost(const absl::Status& status);

// One worker process, from its start to its end.
class WorkerProcess {
 public:
  // One thread at a time may use a lane.
  class Lane {
   public:
    // Sends a command with the pending frees, and waits for its reply. If the
    // worker is lost, it has been killed by the time this returns.
    absl::Status Call(worker::Command& command, int fd = -1);

    // A worker that was killed may write for a while yet. So this keeps
    // `destination` from any other use until the worker has gone.
    void HoldUntilExit(Buffer destination);

    const worker::Reply& reply() const { return reply_; }
    std::byte* area() const { return area_.data(); }
    int64_t generation() const { return worker_->generation_; }

   private:
    friend class WorkerProcess;

    WorkerProcess* worker_ = nullptr;
    UniqueFd socket_;
    Buffer area_;
    worker::Reply reply_;
    Spinner spinner_{worker::kSpinTime, Spinner::For::kAnswer};
  };

  // Starts a worker, which leaves the device alone until Open.
  static absl::StatusOr<std::unique_ptr<WorkerProcess>> Spawn(
      const WorkerOptions& options);

  // Returns once the device is open. There is an area for each lane.
  absl::Status Open(int64_t generation, const std::vector<Buffer>& areas);

  // Gives the worker a moment to close its device.
  ~WorkerProcess();

  std::vector<Lane>& lanes() { return lanes_; }

  // The methods below are thread-safe.

  // The next command frees the buffer.
  void FreeLater(worker::BufferId buffer);
  bool has_pending_frees() const;

  worker::MemoryReport memory() const;

  bool AwaitExit(std::chrono::milliseconds timeout) const {
    return process_.AwaitExit(timeout);
  }

  // Kills it unless it has ended, and says why it ended. Does not wait for
  // that: a process that is stuck in a driver may never end.
  absl::Status Kill();

  // Makes all who wait for the worker, now or later, give up.
  void Abandon() const { abandoned_.Set(); }

  // Returns when it has ended, or been killed or abandoned.
  void AwaitEnd() const {
    AwaitReadable(process_.exit_fd(), abandoned_.fd(),
                  std::chrono::milliseconds(-1));
  }

 private:
  // For a lane that was closed, which only the worker's end does.
  absl::Status ExplainClosedLane();

  WorkerProcess(Process process, EventFd abandoned,
                const WorkerOptions& options);

  std::vector<Buffer> held_ ABSL_GUARDED_BY(mutex_);  // Outlives the process.
  const Process process_;
  const std::chrono::milliseconds watchdog_;
  int64_t generation_ = 0;
  std::vector<Lane> lanes_;
  const EventFd abandoned_;

  mutable Mutex mutex_;
  std::vector<worker::BufferId> pending_frees_ ABSL_GUARDED_BY(mutex_);
  worker::MemoryReport memory_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_DEVICES_WORKER_PROCESS_H_
