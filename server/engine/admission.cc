#include "server/engine/admission.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace gatherd {
namespace {

// The margin serves requests below this, which so never queue behind large
// ones.
constexpr int64_t kSmallestClaim = 256 << 10;

// The requests that went ahead may fill the room with tensors that their
// clients free a moment later. That must not fail all who were waiting.
constexpr std::chrono::seconds kGraceWithoutRoom{2};

}  // namespace

Admission::Claim::~Claim() {
  if (bytes_ > 0) {
    const MutexLock lock(admission_.mutex_);
    admission_.HeldIn(verdict_) -= bytes_;
    admission_.promised_ -= promised_;
  }
  // Even a small request may have been the last reader of a dropped tensor.
  admission_.Reconsider();
}

bool Admission::Claim::TryAdmit(int64_t bytes) {
  if (bytes < kSmallestClaim || bytes > admission_.pool_.limit_bytes())
    return true;
  const MutexLock lock(admission_.mutex_);
  const std::list<Entry*>& waiting = admission_.waiting_;
  // Without the caches, which take a while to count. Wait does that.
  const int64_t free = admission_.FreeBytes();
  const Verdict verdict =
      Decide({free, admission_.regular_, admission_.express_,
              waiting.empty() ? 0 : waiting.front()->bytes},
             bytes);
  if (bytes > free || verdict == Verdict::kWait) return false;
  admission_.Admit(*this, bytes, verdict);
  return true;
}

Task<absl::Status> Admission::Claim::Wait(int64_t bytes, int64_t held,
                                          std::chrono::milliseconds patience,
                                          const std::stop_token& stop) {
  Entry entry{*this, bytes, held, Clock::now() + patience,
              Waiter(admission_.threads_)};
  GATHERD_CO_RETURN_IF_ERROR(admission_.Enqueue(entry));
  const auto leave_queue = [&] { return admission_.Withdraw(entry); };
  co_return co_await entry.waiter.Wait(stop, leave_queue);
}

void Admission::Claim::MarkAllocated(int64_t bytes) {
  if (promised_ == 0) return;
  const MutexLock lock(admission_.mutex_);
  bytes = std::min(bytes, promised_);
  promised_ -= bytes;
  admission_.promised_ -= bytes;
  // They were counted twice for a moment, which may have made somebody wait.
  admission_.WakeWaiters();
}

Admission::Admission(MemoryPool pool,
                     std::function<int64_t()> reclaimable_bytes,
                     ThreadPool& threads)
    : pool_(std::move(pool)),
      reclaimable_bytes_(std::move(reclaimable_bytes)),
      threads_(threads),
      deadline_keeper_(&Admission::KeepDeadlines, this) {}

Admission::~Admission() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  deadlines_changed_.NotifyOne();
}

void Admission::Reconsider() {
  if (!has_waiters_) return;
  const MutexLock lock(mutex_);
  WakeWaiters();
}

absl::Status Admission::Enqueue(Entry& entry) {
  const MutexLock lock(mutex_);
  // Newcomers do not prolong the grace, and without a queue there is none.
  entry.grace_end =
      waiting_.empty() ? Clock::time_point::min() : waiting_.front()->grace_end;
  waiting_.push_back(&entry);
  has_waiters_ = true;
  WakeWaiters();
  if (waiting_.empty() || waiting_.back() != &entry) return absl::OkStatus();

  int64_t held = 0;
  for (const Entry* each : waiting_) held += each->held;
  absl::Status status =
      CheckLimit("bytes in requests that wait for memory", held,
                 pool_.limit_bytes() / 16, "1/16 of --memory-limit");
  if (!status.ok()) waiting_.pop_back();
  deadlines_changed_.NotifyOne();
  return WithReason(Reason::kOutOfMemory, std::move(status));
}

bool Admission::Withdraw(const Entry& entry) {
  const MutexLock lock(mutex_);
  if (std::erase(waiting_, &entry) == 0) return false;
  WakeWaiters();
  return true;
}

int64_t Admission::FreeBytes() const {
  return pool_.limit_bytes() - pool_.bytes_in_use() - promised_;
}

void Admission::Admit(Claim& claim, int64_t bytes, Verdict verdict) {
  claim.verdict_ = verdict;
  claim.bytes_ = claim.promised_ = bytes;
  HeldIn(verdict) += bytes;
  promised_ += bytes;
}

void Admission::WakeWaiters() {
  int64_t free = waiting_.empty() ? 0 : FreeBytes() + reclaimable_bytes_();
  int64_t ahead = 0;
  const Clock::time_point now = Clock::now();
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    Entry& entry = **next;
    const Verdict verdict =
        Decide({free, regular_, express_, ahead}, entry.bytes);
    if (verdict != Verdict::kNoRoom) {
      entry.grace_end = Clock::time_point::max();
    } else if (entry.grace_end == Clock::time_point::max()) {
      entry.grace_end = now + kGraceWithoutRoom;
      deadlines_changed_.NotifyOne();
    }
    if (verdict == Verdict::kWait && ahead == 0) ahead = entry.bytes;
    if (verdict == Verdict::kWait ||
        (verdict == Verdict::kNoRoom && now < entry.grace_end)) {
      ++next;
      continue;
    }
    Admit(entry.claim, entry.bytes, verdict);
    free -= entry.bytes;
    next = waiting_.erase(next);
    entry.waiter.Wake(absl::OkStatus());
  }
  has_waiters_ = !waiting_.empty();
}

void Admission::KeepDeadlines() {
  const auto due = [](const Entry* entry) {
    return std::min(entry->deadline, entry->grace_end);
  };
  const MutexLock lock(mutex_);
  while (!stopping_) {
    const auto first = std::ranges::min_element(waiting_, {}, due);
    if (first == waiting_.end()) {
      deadlines_changed_.Wait(mutex_);
    } else if (Clock::now() < due(*first)) {
      deadlines_changed_.WaitUntil(mutex_, due(*first));
    } else if (due(*first) < (*first)->deadline) {
      WakeWaiters();
    } else {
      Waiter& waiter = (*first)->waiter;
      waiting_.erase(first);
      waiter.Wake(OutOfMemoryError(
          absl::StrCat("other requests have held the memory for twice "
                       "--stall-timeout, and the memory limit is ",
                       pool_.limit_bytes(), " (--memory-limit)")));
      WakeWaiters();
    }
  }
}

}  // namespace gatherd
