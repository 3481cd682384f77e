#ifndef GATHERD_SERVER_DEVICES_WORKER_COMMANDS_H_
#define GATHERD_SERVER_DEVICES_WORKER_COMMANDS_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <shared_mutex>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "server/devices/pass.h"
#include "server/devices/worker_process.h"

namespace gatherd {

// Turns passes into commands for one device's worker, and knows which buffers
// that worker has. The methods that take a lane block, and are safe to repeat
// on the next worker. Thread-safe.
class WorkerCommands {
 public:
  using Lane = WorkerProcess::Lane;

  // `free` hears of each buffer that a worker has had, when it is done with.
  WorkerCommands(Device& device, MemoryPool pool,
                 std::function<void(worker::BufferId)> free);

  // From now on, `free` is not called.
  void Close();

  std::shared_ptr<DeviceCopy> NewCopy(std::shared_ptr<Storage> storage);

  // Makes sure that the worker has the snapshot's bytes.
  absl::Status Place(const Snapshot& snapshot, Lane& lane);

  // The front of `range` that one Run may write there.
  static Range FirstPiece(const Plan& plan, Range range,
                          const Destination& destination);

  // Writes `range` of the output at byte `offset` of `destination`. With
  // `keep`, whose host bytes that is, it also stays on the device. A device has
  // only a tensor's newest generation, so an earlier one is lost to it.
  absl::Status Run(const Pass& pass, Range range,
                   const Destination& destination, int64_t offset,
                   const Snapshot* keep, Lane& lane);

  absl::StatusOr<std::string> NameKernel(const Pass& pass, Lane& lane);

  // Gives a new worker the tensors that the host has for it.
  absl::Status Restore(Lane& lane);

  void AddCounters(DeviceState& state) const;

 private:
  struct Copy;
  struct Register;

  static Copy& CopyOf(const Snapshot& snapshot);

  absl::Status Place(Copy& copy, Lane& lane);
  absl::Status Upload(Copy& copy, Lane& lane);
  absl::Status Patch(Copy& copy, std::span<const int64_t> sectors, Lane& lane);
  absl::Status Recompute(const Recipe& recipe, Copy& copy, Lane& lane);

  // A command for `range` of the pass, whose operands the worker can now reach.
  absl::StatusOr<worker::Command> Prepare(const Pass& pass, Range range,
                                          Lane& lane);

  // Comes between that and sending it. No patch reaches the source while the
  // result lives.
  static absl::StatusOr<std::shared_lock<Gate>> HoldSource(const Pass& pass);

  // Has the worker map the block around `buffer`, and says where that lies.
  absl::Status Map(const Buffer& buffer, worker::Region& region, Lane& lane);

  // Sends a command that makes the copy, whose mutex the caller holds.
  absl::Status Make(Copy& copy, worker::Command& command, int fd, Lane& lane);

  absl::Status Call(worker::Command& command, int fd, Lane& lane);

  Device& device_;
  const MemoryPool pool_;
  const std::shared_ptr<Register> register_;
  std::atomic<worker::BufferId> last_id_ = 0;
  std::atomic<int64_t> commands_ = 0;
  std::atomic<int64_t> bytes_allocated_ = 0;
  std::atomic<int64_t> bytes_uploaded_ = 0;
  std::atomic<int64_t> bytes_downloaded_ = 0;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_DEVICES_WORKER_COMMANDS_H_
