#include "server/rpc/call.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/status.h"
#include "server/log/log.h"

namespace gatherd {

absl::Status StallError() {
  return absl::DeadlineExceededError(
      "the server ended the request, because the client neither sent nor read "
      "for --stall-timeout");
}

Calls::Calls(Clock::duration stall_timeout)
    : reaper_(stall_timeout / 8,
              [this, stall_timeout] { ReapStalled(stall_timeout); }) {}

bool Calls::AwaitIdle(Clock::time_point deadline) {
  watched_ = true;
  const MutexLock lock(mutex_);
  while (Busy()) {
    if (!changed_.WaitUntil(mutex_, deadline)) return false;
  }
  return true;
}

void Calls::AwaitClosed(Clock::time_point deadline) {
  const MutexLock lock(mutex_);
  while (trusted_ + anonymous_ > 0 && changed_.WaitUntil(mutex_, deadline)) {
  }
}

void Calls::NoteChange() {
  if (!watched_) return;
  const MutexLock lock(mutex_);
  changed_.NotifyAll();
}

void Calls::AwaitNone() {
  const MutexLock lock(mutex_);
  while (alive_ > 0) changed_.Wait(mutex_);
}

bool Calls::Busy() const {
  return std::ranges::any_of(entries_, [](const Entry& entry) {
    return entry.call->requests > 0 || entry.call->write.running();
  });
}

void Calls::ReapStalled(Clock::duration timeout) {
  const MutexLock lock(mutex_);
  const Clock::time_point now = Clock::now();
  for (Entry& entry : entries_) {
    Call& call = *entry.call;
    const int64_t steps = call.upload_steps;
    const Clock::duration stalled_for =
        std::max(entry.uploads.Look(call.uploads > 0, steps, now),
                 entry.answers.Look(call.write.running(),
                                    steps + call.write.starts(), now));
    if (stalled_for < timeout) continue;
    Log(LogLevel::kWarn, "cancelling a call that stalled past --stall-timeout",
        {{"peer", call.Peer()}});
    call.stalled = true;
    call.Cancel(StallError());
    entry.uploads.since = entry.answers.since = now;
  }
}

Calls::Clock::duration Calls::Watch::Look(bool waiting, int64_t now_at,
                                          Clock::time_point now) {
  if (std::exchange(count, now_at) != now_at || !waiting) since = now;
  return now - since;
}

Call::Call(Calls& calls) : lifetime{calls}, calls_(calls) {
  const MutexLock lock(calls.mutex_);
  entry_ = calls.entries_.insert(calls.entries_.end(), {.call = this});
  ++calls.alive_;
}

Call::~Call() {
  if (counted_in_ != nullptr) --*counted_in_;
}

void Call::Unlist() {
  const MutexLock lock(calls_.mutex_);
  calls_.entries_.erase(entry_);
}

Call::Lifetime::~Lifetime() {
  const MutexLock lock(calls.mutex_);
  --calls.alive_;
  calls.changed_.NotifyAll();
}

void Call::Present(absl::string_view authorization, const Tokens& tokens) {
  token = Tokens::Parse(authorization);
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

}  // namespace gatherd
