#ifndef GATHERD_PROTO_LOCAL_LOOP_H_
#define GATHERD_PROTO_LOCAL_LOOP_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "base/event_fd.h"
#include "base/mutex.h"
#include "base/spinner.h"
#include "proto/local/stream.h"

namespace gatherd::local {

// A thread that serves calls on the local channel. It watches the rings of
// those that were busy a moment ago, and only the sockets of the others.
// Thread-safe.
class Loop {
 public:
  struct Options {
    // These run on the loop's thread. `serve` must end the stream in time.
    std::function<void(v1::LocalHello, std::shared_ptr<Stream>)> serve;
    std::function<bool()> may_spin = [] { return true; };
    std::function<void()> on_start = [] {};
    std::function<void()> after_work = [] {};

    int64_t message_bytes = INT64_MAX;
    // In all messages that are on their way or being served.
    int64_t held_bytes = INT64_MAX;
  };

  static absl::StatusOr<std::unique_ptr<Loop>> Start(Options options);

  Loop(Options options, UniqueFd epoll, EventFd event);

  // Nothing may use its streams any more.
  ~Loop();

  // Takes a new connection, whose hello may have yet to come.
  void Add(UniqueFd socket);

  // Completes `operation` on the loop's thread.
  void Visit(Operation& operation);

  // Ends the calls, and takes no more. Waits until it has done so.
  void Close(const absl::Status& status);

 private:
  friend class Stream;

  using Clock = std::chrono::steady_clock;
  using Errand = std::move_only_function<void()>;

  bool OnOwnThread() const;
  void Post(Errand errand);
  void Rouse(Stream& stream);

  // The rest is for the loop's thread.
  void Run(const std::stop_token& stop);
  bool RunErrands();
  bool AdvanceStreams();
  bool HasNews();
  void LookAtSockets(bool waits);
  void PutToSleep(int64_t idle_looks);
  void MakeRoom();
  void OnReadable(int socket);
  void Greet(UniqueFd socket);

  const Options options_;
  const UniqueFd epoll_;
  const EventFd event_;

  Mutex mutex_;
  std::vector<Errand> errands_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> has_errands_ = false;
  std::atomic<bool> asleep_ = false;

  std::deque<UniqueFd> newcomers_;  // The oldest first.
  absl::flat_hash_map<int, std::shared_ptr<Stream>> streams_;
  std::vector<std::shared_ptr<Stream>> awake_;
  int64_t looks_ = 0;
  Clock::time_point next_look_;
  int64_t held_ = 0;
  bool closed_ = false;
  // Long enough for a client to get from one call to the next.
  Spinner spinner_{std::chrono::microseconds(250)};

  std::jthread thread_;
};

}  // namespace gatherd::local

#endif  // GATHERD_PROTO_LOCAL_LOOP_H_
