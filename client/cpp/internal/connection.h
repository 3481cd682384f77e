#ifndef GATHERD_CLIENT_CPP_INTERNAL_CONNECTION_H_
#define GATHERD_CLIENT_CPP_INTERNAL_CONNECTION_H_

#include <atomic>
#include <list>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "client/cpp/internal/local_medium.h"
#include "client/cpp/internal/reactor.h"
#include "client/cpp/internal/replicas.h"
#include "client/cpp/internal/shared_stream.h"

namespace gatherd::internal {

// Where connections lead. What it refers to must outlive them.
struct Destination {
  const Endpoint& endpoint;
  Dialer* dialer = nullptr;  // Null for gRPC.
  // Whether each request gets a call of its own, for gRPC to place on a
  // replica.
  bool spreads = false;
};

// A call that the server keeps open, for as long as this lasts.
class HeldCall {
 public:
  HeldCall(std::shared_ptr<Reactor> reactor, std::unique_ptr<SingleCall> call)
      : reactor_(std::move(reactor)), call_(std::move(call)) {}
  ~HeldCall();

  bool HasEnded();

 private:
  const std::shared_ptr<Reactor> reactor_;
  std::unique_ptr<SingleCall> call_;
};

// A socket to the server that any number of calls share. It dials on first use,
// and again after a failure. Thread-safe.
class Connection {
 public:
  // How many small calls it takes at a time.
  static constexpr int kPlaces = 256;

  // Given `replicas`, it uses their sockets instead.
  explicit Connection(const Destination& destination,
                      std::shared_ptr<Replicas> replicas = nullptr);
  ~Connection() { Close(); }

  // Waits, in order of arrival, for that many places. Unless it fails, Leave
  // must follow.
  Task<absl::Status> Enter(int places, Patience& patience);
  bool TryEnter(int places);
  void Leave(int places);

  // Results come from `pool`.
  Task<absl::StatusOr<Answer>> Run(const Request& request,
                                   const MemoryPool& pool, Patience& patience);

  // Calls a unary method.
  Task<absl::Status> Ask(absl::string_view method,
                         const google::protobuf::MessageLite& request,
                         google::protobuf::MessageLite& response,
                         Patience& patience);

  // The same for a method that stays open after its answer. It gets a new
  // socket.
  Task<absl::StatusOr<std::unique_ptr<HeldCall>>> Hold(
      absl::string_view method, const google::protobuf::MessageLite& request,
      google::protobuf::MessageLite& response, Patience& patience);

  Task<absl::Status> SleepUntil(Clock::time_point time, Patience& patience);

  Reactor& reactor() { return *reactor_; }

  // As for a SharedStream.
  bool congested();

  // When the server last answered on the socket that the next call will use.
  Clock::time_point last_heard() const { return last_heard_; }

  // Ends its requests, and refuses further ones.
  void Close();

 private:
  struct Entrant {
    int places;
    Reactor::Waiter waiter{/*dormant=*/true};
  };

  // Each needs the reactor's lock, which guards the members.
  absl::StatusOr<Line> OpenLine(absl::string_view method, ChannelPtr balanced);
  void NoteEnd(const Call& call, const absl::Status& status);
  void TidyUp(std::unique_ptr<SharedStream>& stream);
  void LetEntrantsIn();

  // Resolving the replicas' names must not hold up a caller who was promised no
  // wait.
  bool MayResolveOnCallersThread(const Patience& patience) const {
    return uses_replicas_ && !patience.blocks() && !Reactor::OnOwnThread();
  }
  ChannelPtr BalancedChannel();  // Null without replicas.

  // Gives the call once it is answered.
  Task<absl::StatusOr<std::unique_ptr<HeldCall>>> Start(
      absl::string_view method, const google::protobuf::MessageLite& request,
      google::protobuf::MessageLite& response, bool held, Patience& patience);

  const Endpoint& endpoint_;
  const bool uses_grpc_;
  const bool spreads_;
  const bool uses_replicas_;
  const std::shared_ptr<Reactor> reactor_;
  std::atomic<Clock::time_point> last_heard_;
  std::shared_ptr<Replicas> replicas_;
  ChannelPtr channel_;
  std::unique_ptr<SharedStream> stream_;
  std::list<Entrant*> entrants_;
  int free_places_ = kPlaces;
  // Since the replicas were last asked for their channel.
  bool failed_ = false;
  bool closed_ = false;
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_CONNECTION_H_
