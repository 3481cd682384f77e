#include "server/rpc/call.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/status.h"
#include "grpc/grpc.h"
#include "server/log/log.h"

namespace gatherd {

absl::Status StallError() {
  return absl::DeadlineExceededError(
      "the server ended the request, because the client neither sent nor read "
      "for --stall-timeout");
}

Calls::Calls(Clock::duration stall_timeout)
    : reaper_([this, stall_timeout](const std::stop_token& stop) {
        std::unique_lock lock(mutex_);
        while (!emptied_.wait_for(lock, stop, stall_timeout / 8,
                                  [&] { return stop.stop_requested(); }))
          ReapStalled(stall_timeout);
      }) {}

bool Calls::busy() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(entries_, [](const Entry& entry) {
    return entry.call->in_request || entry.call->write.running();
  });
}

void Calls::AwaitNone() {
  std::unique_lock lock(mutex_);
  emptied_.wait(lock, [this] { return entries_.empty(); });
}

void Calls::ReapStalled(Clock::duration timeout) {
  const Clock::time_point now = Clock::now();
  for (Entry& entry : entries_) {
    Call& call = *entry.call;
    const bool waits_for_client =
        call.write.running() || (call.in_request && call.read.running());
    const int64_t progress = call.read.starts() + call.write.starts();
    if (std::exchange(entry.progress, progress) != progress ||
        !waits_for_client) {
      entry.last_progress = now;
    } else if (now - entry.last_progress >= timeout) {
      Log(LogLevel::kWarn,
          "cancelling a call that stalled past --stall-timeout",
          {{"peer", call.context.peer()}});
      call.stalled = true;
      // TryCancel would not tell the client why.
      const absl::Status reason = StallError();
      grpc_call_cancel_with_status(
          call.context.c_call(), static_cast<grpc_status_code>(reason.code()),
          std::string(reason.message()).c_str(), nullptr);
      entry.last_progress = now;
    }
  }
}

Call::Call(Calls& calls, Queue& queue) : calls_(calls), queue_(queue) {
  context.AsyncNotifyWhenDone(end.Start());
  const std::lock_guard lock(calls.mutex_);
  entry_ = calls.entries_.insert(calls.entries_.end(), {.call = this});
}

Call::~Call() {
  if (counted_in_ != nullptr) --*counted_in_;
  const std::lock_guard lock(calls_.mutex_);
  calls_.entries_.erase(entry_);
  if (calls_.entries_.empty()) calls_.emptied_.notify_all();
}

void Call::MarkAccepted(const Tokens& tokens) {
  const auto& headers = context.client_metadata();
  if (const auto found = headers.find("authorization"); found != headers.end())
    token = Tokens::Parse({found->second.data(), found->second.size()});
  CountIn(tokens.Check(token).ok() ? calls_.trusted_ : calls_.anonymous_);
}

void Call::CountIn(std::atomic<int64_t>& count) {
  if (counted_in_ != nullptr) --*counted_in_;
  counted_in_ = &count;
  place_ = ++count;
}

absl::Status Call::CheckPlace(int64_t max_streams) const {
  return CheckLimit("open calls", place_, max_streams, "--max-streams");
}

Operation::Awaiter Call::Sleep(std::chrono::milliseconds time) {
  alarm_.emplace().Set(&queue_, std::chrono::system_clock::now() + time,
                       sleep_.Start());
  return sleep_.Wait();
}

}  // namespace gatherd
