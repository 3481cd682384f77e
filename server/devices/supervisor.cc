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

// Frees travel with the next command, unless none comes for this long.
constexpr milliseconds kLongestFreeDelay{20};

}  // namespace

milliseconds RestartDelay(int losses) {
  constexpr int kFreeLosses = 4;
  if (losses <= kFreeLosses) return {};
  return std::min(milliseconds(50 << std::min(losses - kFreeLosses, 16)),
                  milliseconds(30'000));
}

Supervisor::Supervisor(std::string name, WorkerOptions options,
                       std::vector<Buffer> areas, Restore restore,
                       ThreadPool& threads, Broadcast& health_changes)
    : name_(std::move(name)),
      options_(std::move(options)),
      areas_(std::move(areas)),
      restore_(std::move(restore)),
      threads_(threads),
      health_changes_(health_changes),
      thread_(&Supervisor::Supervise, this) {
  for (std::jthread& thread : lane_threads_)
    thread = std::jthread(&Supervisor::ServeQueue, this);
}

Supervisor::~Supervisor() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  if (worker_ != nullptr) worker_->Abandon();
  turn_possible_.NotifyAll();
  idle_or_stopping_.NotifyAll();
}

Task<absl::Status> Supervisor::Perform(Operation operation,
                                       const Requester& requester) {
  for (int count = 1;; ++count) {
    GATHERD_CO_RETURN_IF_ERROR(CheckNotStopped(requester.stop));
    bool ran = false;
    const auto run = [&](Lane& lane) {
      ran = true;
      return operation(lane);
    };
    Attempt attempt{run, /*alone=*/count > 1, Waiter(threads_)};
    const auto leave_queue = [&] {
      const MutexLock lock(mutex_);
      turn_possible_.NotifyOne();  // Others may have queued behind it.
      return queue_.Remove(&attempt);
    };
    GATHERD_CO_RETURN_IF_ERROR(Enqueue(attempt, requester.client));
    const absl::Status outcome =
        co_await attempt.waiter.Wait(requester.stop, leave_queue);
    if (outcome.ok() || !ran) co_return outcome;
    if (!IsWorkerLost(outcome)) {
      const absl::Status named = WithContext(name_, outcome);
      co_return absl::IsInternal(named)
          ? WithReason(Reason::kDeviceFault, named)
          : named;
    }
    if (attempt.alone && IsPoisoned(outcome)) {
      co_return WithReason(
          Reason::kDeviceFault,
          absl::InternalError(absl::StrCat("this request faults ", name_, ": ",
                                           outcome.message())));
    }
    if (count == kMaxAttempts) {
      co_return WithReason(
          Reason::kDeviceUnavailable,
          absl::UnavailableError(absl::StrCat(name_, " was lost ", count,
                                              " times: ", outcome.message())));
    }
  }
}

void Supervisor::NoteSuccess() {
  const MutexLock lock(mutex_);
  losses_ = 0;
}

void Supervisor::Free(worker::BufferId buffer) {
  const MutexLock lock(mutex_);
  if (worker_ == nullptr) return;
  if (!worker_->has_pending_frees()) turn_possible_.NotifyOne();
  worker_->FreeLater(buffer);
}

DeviceState Supervisor::state() const {
  const MutexLock lock(mutex_);
  const worker::MemoryReport memory =
      worker_ == nullptr ? worker::MemoryReport() : worker_->memory();
  return {.health = enqueued_ == 0 ? DeviceHealth::kReady : health_,
          .last_fault = std::string(last_loss_.message()),
          .restarts = restarts_,
          .memory_used = memory.used(),
          .memory_limit = std::max(memory.limit(), options_.memory_limit)};
}

absl::Status Supervisor::Enqueue(Attempt& attempt, ClientId client) {
  {
    const MutexLock lock(mutex_);
    if (health_ == DeviceHealth::kUnavailable) return RestingError();
    if (attempt.alone) {
      queue_.PushFirst(&attempt);
    } else {
      queue_.Push(client, &attempt);
    }
    if (enqueued_++ == 0) idle_or_stopping_.NotifyAll();
    if (spinning_) return absl::OkStatus();
  }
  turn_possible_.NotifyOne();
  return absl::OkStatus();
}

void Supervisor::SetHealth(DeviceHealth health) {
  health_ = health;
  if (health == DeviceHealth::kUnavailable) {
    while (!queue_.empty()) queue_.Pop()->waiter.Wake(RestingError());
  }
  turn_possible_.NotifyAll();
  health_changes_.Announce();
}

absl::Status Supervisor::RestingError() const {
  return WithReason(
      Reason::kDeviceUnavailable,
      absl::UnavailableError(absl::StrCat(
          name_, " keeps failing, and is resting: ", last_loss_.message())));
}

void Supervisor::ServeQueue() {
  while (const std::optional<Turn> turn = AwaitTurn()) {
    if (turn->attempt == nullptr) {
      worker::Command frees;
      EndTurn(turn->lane, turn->lane->Call(frees));
      continue;
    }
    absl::Status outcome = turn->attempt->operation(*turn->lane);
    EndTurn(turn->lane, outcome);
    turn->attempt->waiter.WakeHere(std::move(outcome));
    SpinForAttempt();
  }
}

// One thread at most does, and then takes the turn that it saw coming.
void Supervisor::SpinForAttempt() {
  int64_t seen = 0;
  {
    const MutexLock lock(mutex_);
    if (!queue_.empty() || std::exchange(spinning_, true)) return;
    seen = enqueued_;
  }
  spinner_.Until([&] { return enqueued_ != seen; });
  const MutexLock lock(mutex_);
  spinning_ = false;
}

std::optional<Supervisor::Turn> Supervisor::AwaitTurn() {
  const MutexLock lock(mutex_);
  while (!stopping_) {
    const bool open = health_ == DeviceHealth::kReady && !running_alone_;
    if (open && !queue_.empty() &&
        (queue_.front()->alone ? Idle() : !free_lanes_.empty())) {
      return TakeTurn(queue_.Pop());
    }
    if (!open || !Idle() || !worker_->has_pending_frees()) {
      turn_possible_.Wait(mutex_);
    } else if (Clock::now() < last_turn_ + kLongestFreeDelay) {
      turn_possible_.WaitUntil(mutex_, last_turn_ + kLongestFreeDelay);
    } else {
      return TakeTurn(nullptr);
    }
  }
  return std::nullopt;
}

Supervisor::Turn Supervisor::TakeTurn(Attempt* attempt) {
  // Frees go alone, so that no upload runs out of the memory that they free.
  running_alone_ = attempt == nullptr || attempt->alone;
  const Turn turn{free_lanes_.back(), attempt};
  free_lanes_.pop_back();
  if (!queue_.empty()) turn_possible_.NotifyOne();
  return turn;
}

void Supervisor::EndTurn(Lane* lane, const absl::Status& outcome) {
  const MutexLock lock(mutex_);
  free_lanes_.push_back(lane);
  running_alone_ = false;
  last_turn_ = Clock::now();
  if (IsWorkerLost(outcome)) {
    // The first to see a fault kills the worker, and the others see only that.
    if (health_ == DeviceHealth::kReady || IsPoisoned(outcome))
      last_loss_ = outcome;
    SetHealth(DeviceHealth::kStarting);
  }
  if (!queue_.empty()) turn_possible_.NotifyOne();
  if (health_ != DeviceHealth::kReady) idle_or_stopping_.NotifyOne();
}

void Supervisor::Supervise() {
  if (!AwaitFirstUse()) return;
  int64_t generation = 1;
  while (RestAfter(RunWorker(generation))) ++generation;
}

bool Supervisor::AwaitFirstUse() {
  const MutexLock lock(mutex_);
  while (enqueued_ == 0 && !stopping_) idle_or_stopping_.Wait(mutex_);
  return !stopping_;
}

// Returns why the worker was lost, once it is gone and no operation is using
// it.
absl::Status Supervisor::RunWorker(int64_t generation) {
  std::unique_ptr<WorkerProcess> worker = std::move(spare_);
  if (worker == nullptr || worker->AwaitExit({})) {
    GATHERD_ASSIGN_OR_RETURN(worker, WorkerProcess::Spawn(options_));
  }
  GATHERD_RETURN_IF_ERROR(worker->Open(generation, areas_));
  spare_ = WorkerProcess::Spawn(options_).value_or(nullptr);
  Adopt(*worker);
  absl::Status loss = restore_(worker->lanes().front());
  if (loss.ok()) {
    {
      const MutexLock lock(mutex_);
      SetHealth(DeviceHealth::kReady);
    }
    const Clock::time_point ready = Clock::now();
    worker->AwaitEnd();
    if (Clock::now() - ready > kLongLife) NoteSuccess();
  }
  loss.Update(Retire(*worker));
  return loss;
}

void Supervisor::Adopt(WorkerProcess& worker) {
  const MutexLock lock(mutex_);
  worker_ = &worker;
  free_lanes_.clear();
  for (Lane& lane : worker.lanes()) free_lanes_.push_back(&lane);
  if (stopping_) worker.Abandon();
}

absl::Status Supervisor::Retire(WorkerProcess& worker) {
  const MutexLock lock(mutex_);
  if (health_ == DeviceHealth::kReady) {
    // It has ended, or been killed.
    if (!stopping_) last_loss_ = worker.Kill();
    SetHealth(DeviceHealth::kStarting);
  }
  while (!Idle()) idle_or_stopping_.Wait(mutex_);
  worker_ = nullptr;
  // The next worker gets the same areas, so this one must be gone first.
  for (bool gone = false; !gone && !stopping_;) {
    mutex_.Unlock();
    gone = worker.AwaitExit(kLongestDeath);
    mutex_.Lock();
    if (!gone) SetHealth(DeviceHealth::kUnavailable);
  }
  return last_loss_;
}

bool Supervisor::RestAfter(const absl::Status& loss) {
  const MutexLock lock(mutex_);
  if (stopping_) return false;
  last_loss_ = loss;
  ++restarts_;
  const milliseconds delay = RestartDelay(++losses_);
  // A resting device stays unavailable until a worker is really ready.
  SetHealth(delay >= kLongPause ? DeviceHealth::kUnavailable
                                : DeviceHealth::kStarting);
  Log(LogLevel::kWarn, "starting a new worker",
      {{"device", name_},
       {"error", std::string(loss.message())},
       {"delay_ms", delay.count()}});
  const Clock::time_point end = Clock::now() + delay;
  while (!stopping_) {
    if (!idle_or_stopping_.WaitUntil(mutex_, end)) return true;
  }
  return false;
}

}  // namespace gatherd
