#include "server/devices/worker_device.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "server/devices/supervisor.h"

namespace gatherd {
namespace {

using worker::Command;
using Lane = Supervisor::Lane;

class WorkerDevice final : public Device {
 public:
  WorkerDevice(std::string name, WorkerOptions options, MemoryPool pool,
               std::vector<Buffer> result_areas)
      : name_(std::move(name)),
        pool_(std::move(pool)),
        supervisor_(name_, std::move(options), std::move(result_areas),
                    [this](Lane& lane) { return Restore(lane); }) {}

  const std::string& name() const override { return name_; }

  bool is_local() const override { return false; }

  DeviceState state() const override {
    DeviceState state = supervisor_.state();
    state.bytes_allocated = bytes_allocated_;
    state.bytes_uploaded = bytes_uploaded_;
    state.bytes_downloaded = bytes_downloaded_;
    return state;
  }

  absl::StatusOr<Residency> Upload(const Buffer& buffer,
                                   const Cancellation& cancellation) override {
    if (buffer.size() == 0) return Residency();
    if (CopyPtr known = Find(buffer)) return known;
    GATHERD_ASSIGN_OR_RETURN(const CopyPtr copy, NewCopy(buffer));
    GATHERD_RETURN_IF_ERROR(supervisor_.Perform(
        [&](Lane& lane) { return Place(*copy, lane); }, cancellation));
    return Register(copy);
  }

  absl::Status Run(const Plan& plan, const Buffer& source, Range range,
                   std::byte* destination,
                   const Cancellation& cancellation) override {
    return RunInPieces(TaskFor(Command::Kind::kRun, plan, source), range,
                       destination, cancellation);
  }

  absl::StatusOr<Residency> Compute(const Plan& plan, const Buffer& source,
                                    const Buffer& result,
                                    const Cancellation& cancellation) override {
    GATHERD_ASSIGN_OR_RETURN(const CopyPtr copy, NewCopy(result));
    copy->blank = true;
    Task task = TaskFor(Command::Kind::kRun, plan, source);
    task.command.keep = task.needed.emplace_back(copy.get())->id;
    GATHERD_RETURN_IF_ERROR(RunInPieces(std::move(task), {0, plan.size()},
                                        result.data(), cancellation));
    return Register(copy);
  }

  absl::StatusOr<std::string> NameKernel(
      const Plan& plan, const Buffer& source,
      const Cancellation& cancellation) override {
    Task task = TaskFor(Command::Kind::kName, plan, source);
    task.command.range = {
        0, std::min(plan.size(),
                    worker::kResultAreaBytes / WidthOf(plan.type.dtype))};
    std::string name;
    const auto take = [&](const std::byte* text) {
      name = reinterpret_cast<const char*>(text);
    };
    GATHERD_RETURN_IF_ERROR(Perform(task, take, cancellation));
    return name;
  }

 private:
  // A buffer's copy on the device. A new worker lacks it until it is placed
  // again.
  struct Copy {
    ~Copy() { device->Forget(*this); }

    WorkerDevice* device = nullptr;
    worker::BufferId id = 0;
    // Held so that its address cannot come to mean another.
    Buffer original = {};
    // The same bytes in a memfd; `original` if that is one.
    Buffer shared = {};

    std::mutex mutex = {};   // Guards all below.
    int64_t generation = 0;  // Of the worker that has it.
    bool blank = false;      // Whether there is nothing to upload yet.
  };
  using CopyPtr = std::shared_ptr<Copy>;
  using Key = std::pair<const std::byte*, int64_t>;

  static Key KeyOf(const Buffer& buffer) {
    return {buffer.data(), buffer.size()};
  }

  absl::StatusOr<CopyPtr> NewCopy(const Buffer& buffer) {
    Buffer shared = buffer;
    if (buffer.fd() < 0) {
      GATHERD_ASSIGN_OR_RETURN(shared,
                               pool_.Allocate(buffer.size(), Sharing::kShared));
      std::ranges::copy(buffer.bytes(), shared.data());
    }
    return std::make_shared<Copy>(this, ++last_id_, buffer, std::move(shared));
  }

  CopyPtr Find(const Buffer& buffer) {
    const std::lock_guard lock(mutex_);
    const auto found = copies_.find(KeyOf(buffer));
    return found == copies_.end() ? nullptr : found->second.lock();
  }

  // Returns the copy that stands for the buffer: another thread's, if it came
  // first.
  CopyPtr Register(const CopyPtr& copy) {
    const std::lock_guard lock(mutex_);
    std::weak_ptr<Copy>& slot = copies_[KeyOf(copy->original)];
    if (CopyPtr earlier = slot.lock()) return earlier;
    slot = copy;
    return copy;
  }

  void Forget(const Copy& copy) {
    supervisor_.Free(copy.id);
    const std::lock_guard lock(mutex_);
    const auto found = copies_.find(KeyOf(copy.original));
    if (found != copies_.end() && found->second.expired()) copies_.erase(found);
  }

  // Makes sure that the lane's worker has the buffer.
  absl::Status Place(Copy& copy, Lane& lane) {
    const std::lock_guard lock(copy.mutex);
    if (copy.generation == lane.generation()) return absl::OkStatus();
    const Command::Kind kind =
        copy.blank ? Command::Kind::kAllocate : Command::Kind::kUpload;
    GATHERD_RETURN_IF_ERROR(
        lane.Call({.kind = kind, .buffer = copy.id, .size = copy.shared.size()},
                  copy.shared.fd()));
    if (!std::exchange(copy.blank, false))
      bytes_uploaded_ += copy.shared.size();
    bytes_allocated_ += copy.shared.size();
    copy.generation = lane.generation();
    return absl::OkStatus();
  }

  absl::Status Restore(Lane& lane) {
    std::vector<std::weak_ptr<Copy>> copies;
    {
      const std::lock_guard lock(mutex_);
      for (const auto& [key, copy] : copies_) copies.push_back(copy);
    }
    for (const std::weak_ptr<Copy>& weak : copies) {
      const CopyPtr copy = weak.lock();
      absl::Status status =
          copy == nullptr ? absl::OkStatus() : Place(*copy, lane);
      // After any other failure, the buffer's next reader tries again.
      if (IsWorkerLost(status)) return status;
    }
    return absl::OkStatus();
  }

  // A command about a plan, and the copies that must be in place for it.
  struct Task {
    Command command;
    std::vector<Copy*> needed;
  };

  Task TaskFor(Command::Kind kind, const Plan& plan, const Buffer& source) {
    Task task{{.kind = kind, .plan = plan}, {}};
    const auto need = [&](const Buffer& buffer) {
      return task.needed.emplace_back(Find(buffer).get())->id;
    };
    task.command.buffer = need(source);
    for (const Buffer& table : TablesOf(plan))
      task.command.tables.push_back(need(table));
    return task;
  }

  // Passes the result area to `take` once the device has finished without a
  // fault.
  absl::Status Perform(const Task& task,
                       absl::FunctionRef<void(const std::byte*)> take,
                       const Cancellation& cancellation) {
    const auto operation = [&](Lane& lane) {
      for (Copy* copy : task.needed)
        GATHERD_RETURN_IF_ERROR(Place(*copy, lane));
      GATHERD_RETURN_IF_ERROR(lane.Call(task.command));
      take(lane.results());
      return absl::OkStatus();
    };
    return supervisor_.Perform(operation, cancellation);
  }

  // A fault resumes at the piece that it hit. The next worker gets the earlier
  // pieces of a kept result from its host copy, which is the destination.
  absl::Status RunInPieces(Task task, Range range, std::byte* destination,
                           const Cancellation& cancellation) {
    const int64_t width = WidthOf(task.command.plan.type.dtype);
    while (range.size() > 0) {
      const int64_t bytes =
          std::min(range.size() * width, worker::kResultAreaBytes);
      task.command.range = {range.begin, range.begin + bytes / width};
      const auto take = [&](const std::byte* piece) {
        std::memcpy(destination, piece, bytes);
      };
      GATHERD_RETURN_IF_ERROR(Perform(task, take, cancellation));
      supervisor_.NoteSuccess();
      bytes_downloaded_ += bytes;
      destination += bytes;
      range.begin = task.command.range.end;
    }
    return absl::OkStatus();
  }

  const std::string name_;
  const MemoryPool pool_;
  std::atomic<worker::BufferId> last_id_ = 0;
  std::atomic<int64_t> bytes_allocated_ = 0;
  std::atomic<int64_t> bytes_uploaded_ = 0;
  std::atomic<int64_t> bytes_downloaded_ = 0;

  std::mutex mutex_;  // Guards `copies_`.
  absl::flat_hash_map<Key, std::weak_ptr<Copy>> copies_;

  Supervisor supervisor_;  // Last, since its thread uses the rest.
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> MakeWorkerDevice(
    std::string name, WorkerOptions options, const MemoryPool& pool) {
  std::vector<Buffer> result_areas(worker::kLanes);
  for (Buffer& area : result_areas) {
    GATHERD_ASSIGN_OR_RETURN(
        area, pool.Allocate(worker::kResultAreaBytes, Sharing::kShared));
  }
  return std::make_unique<WorkerDevice>(std::move(name), std::move(options),
                                        pool, std::move(result_areas));
}

}  // namespace gatherd
