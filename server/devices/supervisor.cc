#include "server/devices/supervisor.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "kernels/backend/backend.h"
#include "server/log/log.h"

namespace gatherd {
namespace {

using std::chrono::milliseconds;

constexpr int kMaxAttempts = 4;

// Requests sit out a shorter pause, and are refused during a longer one.
constexpr milliseconds kLongPause{1000};

// A worker that served this long was not part of a series of losses.
constexpr std::chrono::minutes kLongLife{1};

// A killed worker that takes longer to end is stuck in its driver.
constexpr std::chrono::seconds kLongestDeath{10};

// How soon a waiter notices a cancellation, and an idle worker frees memory.
constexpr milliseconds kTick{20};

}  // namespace

milliseconds RestartDelay(int losses) {
  constexpr int kFreeLosses = 4;
  if (losses <= kFreeLosses) return {};
  return std::min(milliseconds(50 << std::min(losses - kFreeLosses, 16)),
                  milliseconds(30'000));
}

Supervisor::Supervisor(std::string name, WorkerOptions options,
                       std::vector<Buffer> result_areas, Restore restore)
    : name_(std::move(name)),
      options_(std::move(options)),
      result_areas_(std::move(result_areas)),
      restore_(std::move(restore)),
      thread_(&Supervisor::Supervise, this) {}

Supervisor::~Supervisor() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

absl::Status Supervisor::Perform(
    absl::FunctionRef<absl::Status(Lane&)> operation,
    const Cancellation& cancellation) {
  for (int attempt = 1;; ++attempt) {
    const bool alone = attempt > 1;
    GATHERD_ASSIGN_OR_RETURN(Lane* const lane, Enter(alone, cancellation));
    const absl::Status outcome = operation(*lane);
    Leave(lane, outcome);
    if (outcome.ok()) return absl::OkStatus();
    if (!IsWorkerLost(outcome)) return WithContext(name_, outcome);
    if (alone && IsPoisoned(outcome)) {
      return absl::InternalError(
          absl::StrCat("this request faults ", name_, ": ", outcome.message()));
    }
    if (attempt == kMaxAttempts) {
      return absl::UnavailableError(absl::StrCat(
          name_, " was lost ", attempt, " times: ", outcome.message()));
    }
  }
}

absl::StatusOr<Supervisor::Lane*> Supervisor::Enter(
    bool alone, const Cancellation& cancellation) {
  std::unique_lock lock(mutex_);
  const auto admitted = [&] {
    if (health_ != DeviceHealth::kReady || running_alone_) return false;
    return alone ? Idle() : waiting_to_be_alone_ == 0 && !free_lanes_.empty();
  };
  const auto refusal = [&] {
    if (health_ != DeviceHealth::kUnavailable) return cancellation.Check();
    return absl::UnavailableError(absl::StrCat(
        name_, " keeps failing, and is resting: ", last_loss_.message()));
  };
  waiting_to_be_alone_ += alone ? 1 : 0;
  absl::Status status = refusal();
  for (; status.ok() && !admitted(); status = refusal())
    changed_.wait_for(lock, kTick);
  waiting_to_be_alone_ -= alone ? 1 : 0;
  GATHERD_RETURN_IF_ERROR(status);

  running_alone_ = alone;
  absl::StatusOr<Lane*> lane = free_lanes_.back();
  free_lanes_.pop_back();
  return lane;
}

void Supervisor::Leave(Lane* lane, const absl::Status& outcome) {
  {
    const std::lock_guard lock(mutex_);
    free_lanes_.push_back(lane);
    running_alone_ = false;
    if (IsWorkerLost(outcome)) {
      // The first to see a fault kills the worker, and the others see only
      // that.
      if (health_ == DeviceHealth::kReady || IsPoisoned(outcome))
        last_loss_ = outcome;
      health_ = DeviceHealth::kStarting;
    }
  }
  changed_.notify_all();
}

void Supervisor::NoteSuccess() {
  const std::lock_guard lock(mutex_);
  losses_ = 0;
}

void Supervisor::Free(worker::BufferId buffer) {
  const std::lock_guard lock(mutex_);
  if (worker_ != nullptr) worker_->FreeLater(buffer);
}

DeviceState Supervisor::state() const {
  const std::lock_guard lock(mutex_);
  const worker::MemoryReport memory =
      worker_ == nullptr ? worker::MemoryReport() : worker_->memory();
  return {.health = health_,
          .last_fault = std::string(last_loss_.message()),
          .restarts = restarts_,
          .memory_used = memory.used,
          .memory_limit = memory.limit};
}

void Supervisor::Supervise() {
  for (int64_t generation = 1;; ++generation) {
    const absl::Status loss = RunWorker(generation);

    std::unique_lock lock(mutex_);
    if (stopping_) return;
    last_loss_ = loss;
    ++restarts_;
    ++losses_;
    const milliseconds delay = RestartDelay(losses_);
    // A resting device stays unavailable until a worker is really ready.
    health_ = delay >= kLongPause ? DeviceHealth::kUnavailable
                                  : DeviceHealth::kStarting;
    lock.unlock();
    Log(LogLevel::kWarn, "starting a new worker",
        {{"device", name_},
         {"error", std::string(loss.message())},
         {"delay_ms", delay.count()}});
    lock.lock();
    if (changed_.wait_for(lock, delay, [this] { return stopping_; })) return;
  }
}

// Returns why the worker was lost, once it is gone and no operation is using
// it.
absl::Status Supervisor::RunWorker(int64_t generation) {
  GATHERD_ASSIGN_OR_RETURN(
      const std::unique_ptr<WorkerProcess> worker,
      WorkerProcess::Start(options_, generation, result_areas_));
  std::unique_lock lock(mutex_);
  worker_ = worker.get();
  free_lanes_.clear();
  for (Lane& lane : worker->lanes()) free_lanes_.push_back(&lane);
  lock.unlock();

  absl::Status loss = restore_(worker->lanes().front());
  if (loss.ok()) {
    lock.lock();
    health_ = DeviceHealth::kReady;
    lock.unlock();
    changed_.notify_all();
    const auto ready = std::chrono::steady_clock::now();
    Watch(*worker);
    if (std::chrono::steady_clock::now() - ready > kLongLife) NoteSuccess();
  }
  lock.lock();
  if (health_ == DeviceHealth::kReady) {
    health_ = DeviceHealth::kStarting;
    // It has ended, or been killed.
    if (!stopping_) last_loss_ = worker->Kill();
  }
  changed_.wait(lock, [this] { return Idle(); });
  worker_ = nullptr;
  loss.Update(last_loss_);
  // The next worker gets the same result areas, so this one must be gone first.
  while (!stopping_) {
    lock.unlock();
    if (worker->AwaitExit(kLongestDeath)) return loss;
    lock.lock();
    health_ = DeviceHealth::kUnavailable;
  }
  lock.unlock();
  return loss;
}

// Returns when the worker has ended or been killed, or we are stopping.
void Supervisor::Watch(WorkerProcess& worker) {
  while (!worker.AwaitExit(kTick) && !worker.killed()) {
    std::unique_lock lock(mutex_);
    if (stopping_) return;
    if (health_ != DeviceHealth::kReady || !Idle() ||
        !worker.has_pending_frees())
      continue;
    // Alone, so that no upload runs out of the memory that is being freed.
    running_alone_ = true;
    lock.unlock();
    const absl::Status outcome =
        worker.lanes().front().Call({.kind = worker::Command::Kind::kFree});
    lock.lock();
    running_alone_ = false;
    if (!outcome.ok()) {
      health_ = DeviceHealth::kStarting;
      last_loss_ = outcome;
    }
    changed_.notify_all();
  }
}

}  // namespace gatherd
