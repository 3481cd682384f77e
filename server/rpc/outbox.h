#ifndef GATHERD_SERVER_RPC_OUTBOX_H_
#define GATHERD_SERVER_RPC_OUTBOX_H_

#include <deque>
#include <memory>

#include "base/mutex.h"
#include "gatherd/v1/gatherd.pb.h"
#include "proto/wire/frame.h"
#include "server/async/waiter.h"
#include "server/rpc/call.h"
#include "server/rpc/message_stream.h"

namespace gatherd {

// Writes the messages of a RunMany call. Those that come while a write is under
// way leave together in the next. Thread-safe.
class Outbox {
 public:
  // It keeps a copy of `call_in_use` while it writes.
  Outbox(Call& call, MessageStream& stream, ThreadPool& threads,
         std::weak_ptr<void> call_in_use);

  // Waits while the next batch is full. Yields false if the client has gone.
  Task<bool> Add(const v1::RunStreamResponse& header, Buffer chunk);

  // Holds messages back until the next Flush, since more are about to come.
  void Cork();
  void Flush();

  // Flushes, and waits for the write under way and for others' turns.
  Task<bool> FlushAndYield();

  bool full() const;

 private:
  struct Blocked {
    const v1::RunStreamResponse& header;
    const Buffer& chunk;
    Waiter waiter;
  };

  bool TryAdd(const v1::RunStreamResponse& header, const Buffer& chunk)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Detached WriteAll();

  Call& call_;
  MessageStream& stream_;
  ThreadPool& threads_;
  const std::weak_ptr<void> call_in_use_;
  wire::MessageWriter leaving_;  // Only whoever is `writing_` uses it.

  mutable Mutex mutex_;
  wire::MessageWriter batch_ ABSL_GUARDED_BY(mutex_);
  std::deque<Blocked*> blocked_ ABSL_GUARDED_BY(mutex_);
  Waiter* yielding_ ABSL_GUARDED_BY(mutex_) = nullptr;
  bool corked_ ABSL_GUARDED_BY(mutex_) = false;
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool open_ ABSL_GUARDED_BY(mutex_) = true;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_OUTBOX_H_
