#ifndef GATHERD_SERVER_RPC_CALL_H_
#define GATHERD_SERVER_RPC_CALL_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <list>
#include <optional>
#include <stop_token>
#include <string>

#include "base/mutex.h"
#include "base/operation.h"
#include "server/access/tokens.h"
#include "server/async/periodic.h"
#include "server/async/requester.h"

namespace gatherd {

struct Call;

// What ends a call that has stalled.
absl::Status StallError();

// All calls that exist, accepted or not. Cancels those whose client stops
// sending or reading in the middle of a request. Thread-safe.
class Calls {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Calls(Clock::duration stall_timeout);

  // Waits until no call has a request in hand, or an answer on its way out.
  // Returns false at the deadline.
  bool AwaitIdle(Clock::time_point deadline);

  // Waits until no accepted call is open, or the deadline.
  void AwaitClosed(Clock::time_point deadline);

  // Called after whatever those two may be waiting for.
  void NoteChange();

  // After the server's shutdown, waits until no coroutine can use a queue.
  void AwaitNone();

 private:
  friend struct Call;

  // Notices when a count stands still.
  struct Watch {
    // Returns for how long it has, while the call was `waiting` for it.
    Clock::duration Look(bool waiting, int64_t now_at, Clock::time_point now);

    int64_t count = 0;
    Clock::time_point since = {};
  };

  // Other requests on a stream say nothing of its uploads or its answers.
  struct Entry {
    Call* call = nullptr;
    Watch uploads = {};
    Watch answers = {};
  };

  bool Busy() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ReapStalled(Clock::duration timeout);

  std::atomic<int64_t> trusted_ = 0;
  std::atomic<int64_t> anonymous_ = 0;
  std::atomic<bool> watched_ = false;  // Whether anybody waits for changes.
  Mutex mutex_;
  Condition changed_;
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  // Unlike its entry, this counts a call until the last of its parts has gone.
  int64_t alive_ ABSL_GUARDED_BY(mutex_) = 0;
  Periodic reaper_;
};

// One call, over gRPC or the local channel. Once accepted, it must await `end`
// before it is destroyed.
struct Call {
  // Completes when the call ends for any reason, and stops the work done for
  // it.
  struct End final : Operation {
    void Complete(bool ok) override {
      source.request_stop();
      Operation::Complete(ok);
    }

    std::stop_source source;
  };

  explicit Call(Calls& calls);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  virtual ~Call();

  // For the log.
  virtual std::string Peer() const = 0;

  // Ends it from any thread, and tells the client why.
  virtual void Cancel(const absl::Status& reason) = 0;

  // Resumes on the thread that polls for it, after at most `time`.
  virtual Operation::Awaiter Sleep(std::chrono::milliseconds time) = 0;

  // For a call that anybody may make, and keep open.
  void CountAsAnonymous() { CountIn(calls_.anonymous_); }

  // Fails if more than `max_streams` were open once this call was accepted.
  absl::Status CheckPlace(int64_t max_streams) const;

  // First, so that it goes after all that refers to the server.
  const struct Lifetime {
    ~Lifetime();
    Calls& calls;
  } lifetime;
  Operation read;
  Operation write;
  End end;
  const std::stop_token stop = end.source.get_token();
  std::atomic<int> requests = 0;  // That are in hand.
  std::atomic<int> uploads = 0;   // Those that need more from the client.
  std::atomic<int64_t> upload_steps = 0;  // Grows while they make progress.
  std::atomic<bool> stalled = false;
  std::optional<Tokens::Digest> token;
  ClientId client = 0;
  std::chrono::system_clock::time_point deadline = Requester().deadline;
  bool on_unix_socket = false;
  bool is_local = false;

 protected:
  // Must come first in a subclass's destructor, or the reaper could still call
  // it.
  void Unlist();

  // Fills in `token`, and counts the call. Those without a valid token are
  // counted apart, so that they cannot crowd the others out.
  void Present(absl::string_view authorization, const Tokens& tokens);

 private:
  void CountIn(std::atomic<int64_t>& count);

  Calls& calls_;
  std::list<Calls::Entry>::iterator entry_;
  std::atomic<int64_t>* counted_in_ = nullptr;
  int64_t place_ = 0;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_CALL_H_
