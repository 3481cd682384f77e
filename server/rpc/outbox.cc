#include "server/rpc/outbox.h"

#include <stop_token>
#include <utility>

#include "absl/container/inlined_vector.h"

namespace gatherd {
namespace {

// A write always ends, if only with its call.
Task<absl::Status> AwaitWrite(Waiter& waiter) {
  const std::stop_token never;
  const auto stays = [] { return false; };
  co_return co_await waiter.Wait(never, stays);
}

}  // namespace

Outbox::Outbox(Call& call, MessageStream& stream, ThreadPool& threads,
               std::weak_ptr<void> call_in_use)
    : call_(call),
      stream_(stream),
      threads_(threads),
      call_in_use_(std::move(call_in_use)) {
  // A write then lasts until the requests that have come meanwhile are
  // answered.
  call_.write.set_yields();
}

Task<bool> Outbox::Add(const v1::RunStreamResponse& header, Buffer chunk) {
  Blocked blocked{header, chunk, Waiter(threads_)};
  bool added = false;
  bool starts = false;
  {
    const MutexLock lock(mutex_);
    if (!open_) co_return false;
    added = TryAdd(header, chunk);
    if (!added) blocked_.push_back(&blocked);
    starts = (!corked_ || batch_.size() >= wire::kFullBatchBytes) &&
             !std::exchange(writing_, true);
  }
  if (starts) WriteAll();
  if (added) co_return true;
  co_return (co_await AwaitWrite(blocked.waiter)).ok();
}

void Outbox::Cork() {
  const MutexLock lock(mutex_);
  corked_ = true;
}

void Outbox::Flush() {
  {
    const MutexLock lock(mutex_);
    corked_ = false;
    if (batch_.size() == 0 || std::exchange(writing_, true)) return;
  }
  WriteAll();
}

Task<bool> Outbox::FlushAndYield() {
  Flush();
  Waiter waiter(threads_);
  {
    const MutexLock lock(mutex_);
    if (!writing_) co_return open_;
    yielding_ = &waiter;
  }
  co_return (co_await AwaitWrite(waiter)).ok();
}

bool Outbox::full() const {
  const MutexLock lock(mutex_);
  return batch_.size() >= wire::kFullBatchBytes;
}

// A large chunk joins no batch behind a write, or it would be computed earlier
// than it can leave, and hold up the small answers that come meanwhile.
bool Outbox::TryAdd(const v1::RunStreamResponse& header, const Buffer& chunk) {
  if (writing_ && (batch_.size() >= wire::kFullBatchBytes ||
                   chunk.size() > wire::kFullBatchBytes))
    return false;
  batch_.AddToBatch(header, {&chunk, 1});
  return true;
}

Detached Outbox::WriteAll() {
  const std::shared_ptr<void> in_use = call_in_use_.lock();
  bool open = true;
  for (bool first = true, more = true; more; first = false) {
    absl::InlinedVector<Waiter*, 4> woken;
    {
      const MutexLock lock(mutex_);
      // At least one, or newcomers could keep the batch full for ever.
      while (!blocked_.empty() && (woken.empty() || !open ||
                                   batch_.size() < wire::kFullBatchBytes)) {
        Blocked& next = *blocked_.front();
        blocked_.pop_front();
        if (open) batch_.AddToBatch(next.header, {&next.chunk, 1});
        woken.push_back(&next.waiter);
      }
      if (!first && yielding_ != nullptr)
        woken.push_back(std::exchange(yielding_, nullptr));
      open_ = open;
      writing_ = more = open && batch_.size() > 0;
      if (more) std::swap(batch_, leaving_);
      if (!open) batch_ = wire::MessageWriter();
    }
    if (more) stream_.Write(leaving_);
    for (Waiter* const waiter : woken)
      waiter->WakeHere(open ? absl::OkStatus() : absl::CancelledError());
    if (more) open = co_await call_.write.Wait();
  }
}

}  // namespace gatherd
