#include "server/devices/worker_device.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/mutex.h"
#include "server/devices/pass.h"
#include "server/devices/supervisor.h"

namespace gatherd {
namespace {

using worker::Command;
using Lane = Supervisor::Lane;

class WorkerDevice final : public Device {
 public:
  WorkerDevice(std::string name, WorkerOptions options, MemoryPool pool,
               std::vector<Buffer> result_areas, ThreadPool& threads,
               Broadcast& health_changes)
      : name_(std::move(name)),
        pool_(std::move(pool)),
        supervisor_(
            name_, std::move(options), std::move(result_areas),
            [this](Lane& lane) { return Restore(lane); }, threads,
            health_changes) {}

  const std::string& name() const override { return name_; }

  bool is_local() const override { return false; }

  DeviceState state() const override {
    DeviceState state = supervisor_.state();
    state.bytes_allocated = bytes_allocated_;
    state.bytes_uploaded = bytes_uploaded_;
    state.bytes_downloaded = bytes_downloaded_;
    return state;
  }

  std::shared_ptr<DeviceCopy> NewCopy(const Buffer& bytes) override {
    return std::make_shared<Copy>(*this, ++last_id_, bytes);
  }

  // The lanes' threads do all the work.
  Cost CostOf(const Plan& /*plan*/) const override { return {}; }

  Task<absl::Status> Upload(const Snapshot& snapshot,
                            const std::stop_token& stop) override {
    if (snapshot.copy() == nullptr) co_return absl::OkStatus();
    const auto place = [&](Lane& lane) {
      return Place(CopyOf(snapshot), lane);
    };
    co_return co_await supervisor_.Perform(place, stop);
  }

  Task<absl::Status> Run(const Pass& pass, Range range, std::byte* destination,
                         const std::stop_token& stop) override {
    return RunInPieces(pass, range, destination, /*keep=*/nullptr, stop);
  }

  Task<absl::Status> Compute(const Pass& pass, const Snapshot& result,
                             const std::stop_token& stop) override {
    return RunInPieces(pass, {0, pass.plan.size()}, result.bytes().data(),
                       &CopyOf(result), stop);
  }

  Task<absl::StatusOr<std::string>> NameKernel(
      const Pass& pass, const std::stop_token& stop) override {
    Command command = CommandFor(Command::KIND_NAME, pass);
    command.set_end(std::min(pass.plan.size(), ElementsPerPiece(pass)));
    std::string name;
    const auto ask = [&](Lane& lane) {
      GATHERD_RETURN_IF_ERROR(PlaceInputs(pass, lane));
      GATHERD_RETURN_IF_ERROR(lane.Call(command));
      name = reinterpret_cast<const char*>(lane.results());
      return absl::OkStatus();
    };
    GATHERD_CO_RETURN_IF_ERROR(co_await supervisor_.Perform(ask, stop));
    co_return name;
  }

 private:
  // A new worker lacks it until it is placed again.
  struct Copy final : DeviceCopy, std::enable_shared_from_this<Copy> {
    Copy(WorkerDevice& device, worker::BufferId id, Buffer bytes)
        : device(device), id(id), host(std::move(bytes)) {}
    ~Copy() override { device.Forget(id); }

    WorkerDevice& device;
    const worker::BufferId id;
    Mutex mutex;
    // Once it is placed, these bytes are in a memfd.
    Buffer host ABSL_GUARDED_BY(mutex);
    int64_t generation ABSL_GUARDED_BY(mutex) =
        0;  // Of the worker that has it.
  };

  static Copy& CopyOf(const Snapshot& snapshot) {
    return static_cast<Copy&>(*snapshot.copy());
  }

  static int64_t ElementsPerPiece(const Pass& pass) {
    return worker::kResultAreaBytes / WidthOf(pass.plan.type.dtype);
  }

  static Command CommandFor(Command::Kind kind, const Pass& pass) {
    Command command;
    command.set_kind(kind);
    worker::WritePlan(pass.plan, *command.mutable_plan());
    command.set_buffer(CopyOf(pass.source).id);
    for (const Snapshot& table : pass.tables)
      command.add_tables(CopyOf(table).id);
    return command;
  }

  // A fault resumes at the piece that it hit. The next worker gets the earlier
  // pieces of a kept result from its host copy, which is the destination.
  Task<absl::Status> RunInPieces(const Pass& pass, Range range,
                                 std::byte* destination, Copy* keep,
                                 const std::stop_token& stop) {
    Command command = CommandFor(Command::KIND_RUN, pass);
    if (keep != nullptr) command.set_keep(keep->id);
    int64_t bytes = 0;
    const auto run_piece = [&](Lane& lane) {
      GATHERD_RETURN_IF_ERROR(PlaceInputs(pass, lane));
      if (keep != nullptr)
        GATHERD_RETURN_IF_ERROR(Place(*keep, lane, command.begin() == 0));
      GATHERD_RETURN_IF_ERROR(lane.Call(command));
      std::memcpy(destination, lane.results(), bytes);
      return absl::OkStatus();
    };
    for (; range.size() > 0; range.begin = command.end()) {
      const int64_t count = std::min(range.size(), ElementsPerPiece(pass));
      command.set_begin(range.begin);
      command.set_end(range.begin + count);
      bytes = count * WidthOf(pass.plan.type.dtype);
      GATHERD_CO_RETURN_IF_ERROR(co_await supervisor_.Perform(run_piece, stop));
      supervisor_.NoteSuccess();
      bytes_downloaded_ += bytes;
      destination += bytes;
    }
    co_return absl::OkStatus();
  }

  absl::Status PlaceInputs(const Pass& pass, Lane& lane) {
    for (const Snapshot& table : pass.tables)
      GATHERD_RETURN_IF_ERROR(Place(CopyOf(table), lane));
    return Place(CopyOf(pass.source), lane);
  }

  // Makes sure that the lane's worker has the copy. A `blank` one has no bytes
  // to upload yet.
  absl::Status Place(Copy& copy, Lane& lane, bool blank = false) {
    const MutexLock lock(copy.mutex);
    if (copy.generation == lane.generation()) return absl::OkStatus();
    const int64_t size = copy.host.size();
    if (copy.host.fd() < 0) {
      GATHERD_ASSIGN_OR_RETURN(Buffer shared,
                               pool_.Allocate(size, Sharing::kShared));
      std::ranges::copy(copy.host.bytes(), shared.data());
      copy.host = std::move(shared);
    }
    Command command;
    command.set_kind(blank ? Command::KIND_ALLOCATE : Command::KIND_UPLOAD);
    command.set_buffer(copy.id);
    command.set_size(size);
    GATHERD_RETURN_IF_ERROR(lane.Call(command, copy.host.fd()));
    if (!blank) bytes_uploaded_ += size;
    bytes_allocated_ += size;
    copy.generation = lane.generation();
    const MutexLock list_lock(mutex_);
    placed_.emplace(copy.id, copy.weak_from_this());
    return absl::OkStatus();
  }

  void Forget(worker::BufferId id) {
    const MutexLock lock(mutex_);
    if (placed_.erase(id) > 0) supervisor_.Free(id);
  }

  absl::Status Restore(Lane& lane) {
    std::vector<std::weak_ptr<Copy>> copies;
    {
      const MutexLock lock(mutex_);
      for (const auto& [id, copy] : placed_) copies.push_back(copy);
    }
    for (const std::weak_ptr<Copy>& weak : copies) {
      const std::shared_ptr<Copy> copy = weak.lock();
      absl::Status status =
          copy == nullptr ? absl::OkStatus() : Place(*copy, lane);
      // After any other failure, the copy's next reader tries again.
      if (IsWorkerLost(status)) return status;
    }
    return absl::OkStatus();
  }

  const std::string name_;
  const MemoryPool pool_;
  std::atomic<worker::BufferId> last_id_ = 0;
  std::atomic<int64_t> bytes_allocated_ = 0;
  std::atomic<int64_t> bytes_uploaded_ = 0;
  std::atomic<int64_t> bytes_downloaded_ = 0;

  Mutex mutex_;
  // Those that any worker has had.
  absl::flat_hash_map<worker::BufferId, std::weak_ptr<Copy>> placed_
      ABSL_GUARDED_BY(mutex_);

  Supervisor supervisor_;  // Last, since its threads use the rest.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> MakeWorkerDevice(
    std::string name, WorkerOptions options, const MemoryPool& pool,
    ThreadPool& threads, Broadcast& health_changes) {
  std::vector<Buffer> result_areas(worker::kLanes);
  for (Buffer& area : result_areas) {
    GATHERD_ASSIGN_OR_RETURN(
        area, pool.Allocate(worker::kResultAreaBytes, Sharing::kShared));
  }
  return std::make_unique<WorkerDevice>(std::move(name), std::move(options),
                                        pool, std::move(result_areas), threads,
                                        health_changes);
}

}  // namespace gatherd
