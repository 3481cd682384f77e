#include "server/devices/worker_process.h"

#include <algorithm>
#include <csignal>
#include <optional>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/socket.h"
#include "base/status.h"
#include "kernels/backend/backend.h"
#include "server/log/log.h"

namespace gatherd {
namespace {

using std::chrono::milliseconds;
using worker::Command;

// Opening a device can take many seconds, whatever the watchdog is set to.
constexpr milliseconds kOpenTimeout{60'000};
constexpr milliseconds kCloseTimeout{
    3'000};  // CANN alone may take two seconds.
constexpr int64_t kSlowestBytesPerMillisecond = 50'000;

milliseconds TimeoutFor(const Command& command, milliseconds watchdog) {
  if (command.kind() == Command::KIND_OPEN)
    return std::max(watchdog, kOpenTimeout);
  return watchdog + milliseconds(command.size() / kSlowestBytesPerMillisecond);
}

}  // namespace

bool IsWorkerLost(const absl::Status& status) {
  return IsPoisoned(status) || absl::IsAborted(status);
}

absl::Status WorkerProcess::Lane::Call(Command& command, int fd) {
  command.set_version(worker::kVersion);
  {
    const MutexLock lock(worker_->mutex_);
    std::vector<worker::BufferId>& frees = worker_->pending_frees_;
    command.mutable_frees()->Assign(frees.begin(), frees.end());
    frees.clear();
  }
  if (!SendMessage(socket_.get(), command.SerializeAsString(), fd))
    return worker_->ExplainClosedLane();
  // A killed worker that is stuck in its driver closes nothing.
  const int abandoned = worker_->abandoned_.fd();
  const milliseconds timeout = TimeoutFor(command, worker_->watchdog_);
  if (!spinner_.Until([&] { return AwaitReadable(socket_.get(), {}); }) &&
      !AwaitReadable(socket_.get(), abandoned, timeout)) {
    if (AwaitReadable(abandoned, milliseconds(0))) return worker_->Kill();
    worker_->Kill().IgnoreError();
    return PoisonedError(
        absl::StrCat("the worker hung for ", timeout.count(), " ms"));
  }
  const std::optional<SocketMessage> message = ReceiveMessage(socket_.get());
  if (!message) return worker_->ExplainClosedLane();

  GATHERD_ASSIGN_OR_RETURN(reply_, worker::ParseReply(message->bytes));
  const absl::Status status(static_cast<absl::StatusCode>(reply_.code()),
                            reply_.message());
  if (IsPoisoned(status)) worker_->Kill().IgnoreError();
  if (!reply_.warning().empty()) {
    Log(LogLevel::kWarn, "a device's copies to the host are slow",
        {{"error", reply_.warning()}});
  }
  const MutexLock lock(worker_->mutex_);
  if (reply_.memory().sequence() > worker_->memory_.sequence())
    worker_->memory_ = reply_.memory();
  return absl::IsResourceExhausted(status)
             ? WithReason(Reason::kOutOfMemory, status)
             : status;
}

void WorkerProcess::Lane::HoldUntilExit(Buffer destination) {
  const MutexLock lock(worker_->mutex_);
  worker_->held_.push_back(std::move(destination));
}

absl::StatusOr<std::unique_ptr<WorkerProcess>> WorkerProcess::Spawn(
    const WorkerOptions& options) {
  GATHERD_ASSIGN_OR_RETURN(EventFd abandoned, EventFd::Create());
  std::vector<Lane> lanes(worker::kLanes);
  std::vector<UniqueFd> far_ends;
  std::vector<int> shared;
  for (Lane& lane : lanes) {
    GATHERD_ASSIGN_OR_RETURN(auto ends, SocketPair());
    lane.socket_ = std::move(ends.first);
    shared.push_back(far_ends.emplace_back(std::move(ends.second)).get());
  }
  GATHERD_ASSIGN_OR_RETURN(
      Process process,
      Process::Spawn(
          {options.program, "serve", absl::StrCat(options.ordinal),
           absl::StrCat(options.memory_limit), absl::StrCat(getpid())},
          shared));
  far_ends.clear();  // Or its death would not close the lanes.

  std::unique_ptr<WorkerProcess> worker(
      new WorkerProcess(std::move(process), std::move(abandoned), options));
  worker->lanes_ = std::move(lanes);
  return worker;
}

absl::Status WorkerProcess::Open(int64_t generation,
                                 const std::vector<Buffer>& areas) {
  generation_ = generation;
  for (auto&& [lane, area] : std::views::zip(lanes_, areas)) {
    lane.worker_ = this;
    lane.area_ = area;
    Command open;
    open.set_kind(Command::KIND_OPEN);
    open.set_size(area.size());
    GATHERD_RETURN_IF_ERROR(lane.Call(open, area.fd()));
  }
  return absl::OkStatus();
}

WorkerProcess::WorkerProcess(Process process, EventFd abandoned,
                             const WorkerOptions& options)
    : process_(std::move(process)),
      watchdog_(options.watchdog),
      abandoned_(std::move(abandoned)) {}

WorkerProcess::~WorkerProcess() {
  if (generation_ == 0) return;  // It has nothing to close.
  lanes_.clear();
  process_.AwaitExit(kCloseTimeout);
}

void WorkerProcess::FreeLater(worker::BufferId buffer) {
  const MutexLock lock(mutex_);
  pending_frees_.push_back(buffer);
}

bool WorkerProcess::has_pending_frees() const {
  const MutexLock lock(mutex_);
  return !pending_frees_.empty();
}

worker::MemoryReport WorkerProcess::memory() const {
  const MutexLock lock(mutex_);
  return memory_;
}

absl::Status WorkerProcess::ExplainClosedLane() {
  process_.AwaitExit(kCloseTimeout);
  return Kill();
}

absl::Status WorkerProcess::Kill() {
  const int signal = process_.EndingSignal().value_or(SIGKILL);
  process_.Signal(SIGKILL);
  Abandon();
  if (signal == 0) return PoisonedError("the worker exited");
  const std::string cause = absl::StrCat("the worker died of signal ", signal);
  return signal == SIGKILL || signal == SIGTERM ? absl::AbortedError(cause)
                                                : PoisonedError(cause);
}

}  // namespace gatherd
