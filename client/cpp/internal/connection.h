#ifndef GATHERD_CLIENT_CPP_INTERNAL_CONNECTION_H_
#define GATHERD_CLIENT_CPP_INTERNAL_CONNECTION_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "client/cpp/internal/endpoint.h"
#include "client/cpp/internal/fork.h"
#include "client/cpp/internal/patience.h"
#include "client/cpp/internal/stream.h"
#include "grpcpp/channel.h"
#include "grpcpp/completion_queue.h"
#include "proto/wire/poll.h"

namespace gatherd::internal {

// A socket to the server, with a completion queue that the calling thread polls
// itself, which saves waking another thread twice per call. It serves one
// caller at a time, so a small call never queues behind a large one.
class Connection {
 public:
  // Cancels the streams. gRPC returns their tags only when a pending socket
  // write ends, so with a stalled server the rest is left to a thread of its
  // own. A forked child leaves its parent's connections alone.
  struct Closer {
    void operator()(Connection* connection) const;
  };
  using Ptr = std::unique_ptr<Connection, Closer>;

  // Connects on first use. Given the replicas' channel, it uses their sockets
  // instead, and gives each exchange a call of its own for gRPC to place.
  static Ptr Create(const Endpoint& endpoint,
                    std::shared_ptr<grpc::Channel> shared = nullptr);

  // Runs an exchange on RunStream, whose call stays open for the next.
  absl::Status Run(Exchange& exchange, Patience& patience);

  // Starts a call that takes one request, and reads its first answer, which a
  // unary method sends only if it succeeds. If the server keeps the call open,
  // it lasts until the next one starts or the connection closes.
  absl::Status Call(const std::string& method, Exchange& exchange,
                    Patience& patience);

  // Whether the last exchange was answered, and the next one can begin.
  bool reusable() const { return reusable_; }

  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }

  // When the server last answered.
  Clock::time_point last_heard() const { return last_heard_; }

 private:
  Connection(Endpoint endpoint, std::shared_ptr<grpc::Channel> shared);
  ~Connection();

  // Returns once the stream is not busy, or has been cancelled for impatience.
  absl::Status Drive(Stream& stream, Exchange& exchange, Patience& patience);

  // Handles one tag, unless `until` comes first.
  bool Poll(std::chrono::system_clock::time_point until);

  // Returns whether the connection became safe to destroy before `until`.
  bool Drain(std::chrono::system_clock::time_point until);

  const int64_t fork_depth_ = ForkDepth();
  const Endpoint endpoint_;
  const bool shares_channel_;
  const std::shared_ptr<grpc::Channel> channel_;
  grpc::GenericStub stub_;
  grpc::CompletionQueue queue_;
  // A longer call could use this core itself, if the server is on this host.
  wire::Poller poller_{queue_, std::chrono::microseconds(100)};
  std::optional<Stream> run_stream_;
  std::optional<Stream> other_stream_;
  int64_t polls_ = 0;  // Since the exchange began.
  bool reusable_ = true;
  Clock::time_point last_heard_;
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_CONNECTION_H_
