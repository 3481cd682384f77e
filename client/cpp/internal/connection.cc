#include "client/cpp/internal/connection.h"

#include <thread>
#include <utility>

#include "base/status.h"

namespace gatherd::internal {
namespace {

using WallClock = std::chrono::system_clock;

// One write and one read.
constexpr int kPollsOfSmallCall = 2;

// Whether a call was cut off, rather than refused. The server gives each of its
// refusals an id. gRPC uses the first three codes for a connection that fails,
// and the server the last for a client that stalls.
bool BrokeOff(const absl::Status& status) {
  return RequestIdOf(status).empty() &&
         (absl::IsUnavailable(status) || absl::IsCancelled(status) ||
          absl::IsUnknown(status) || absl::IsDeadlineExceeded(status));
}

}  // namespace

void Connection::Closer::operator()(Connection* connection) const {
  const NoFork no_fork;
  if (connection->fork_depth_ != ForkDepth()) return;
  for (std::optional<Stream>* stream :
       {&connection->run_stream_, &connection->other_stream_}) {
    if (stream->has_value()) (*stream)->Cancel(absl::CancelledError());
  }
  if (connection->Drain(WallClock::now() + std::chrono::milliseconds(20))) {
    delete connection;
    return;
  }
  std::thread([connection] {
    const NoFork closing;
    while (!connection->Drain(WallClock::now() + kPollInterval)) {
      const NoFork::Pause lets_a_fork_in;
    }
    delete connection;
  }).detach();
}

Connection::Ptr Connection::Create(const Endpoint& endpoint,
                                   std::shared_ptr<grpc::Channel> shared) {
  return Ptr(new Connection(endpoint, std::move(shared)));
}

Connection::Connection(Endpoint endpoint, std::shared_ptr<grpc::Channel> shared)
    : endpoint_(std::move(endpoint)),
      shares_channel_(shared != nullptr),
      channel_(shares_channel_ ? std::move(shared) : endpoint_.OpenChannel()),
      stub_(channel_) {}

Connection::~Connection() {
  queue_.Shutdown();
  Poll(WallClock::time_point::max());  // gRPC asks that a queue be seen to end.
}

absl::Status Connection::Run(Exchange& exchange, Patience& patience) {
  if (shares_channel_) return Call("RunStream", exchange, patience);
  if (!run_stream_) {
    run_stream_.emplace(stub_, queue_, "RunStream", endpoint_.authorization(),
                        Stream::Requests::kMany);
  }
  return Drive(*run_stream_, exchange, patience);
}

absl::Status Connection::Call(const std::string& method, Exchange& exchange,
                              Patience& patience) {
  Stream& stream = other_stream_.emplace(
      stub_, queue_, method, endpoint_.authorization(), Stream::Requests::kOne);
  absl::Status status = Drive(stream, exchange, patience);
  // A refusal, unlike a lost connection, says nothing against the socket.
  reusable_ |= !stream.busy() && !RequestIdOf(status).empty() &&
               ReasonOf(status) != Reason::kShuttingDown;
  return status;
}

absl::Status Connection::Drive(Stream& stream, Exchange& exchange,
                               Patience& patience) {
  reusable_ = false;
  polls_ = 0;
  stream.Begin(exchange);
  while (stream.busy()) {
    if (absl::Status status = patience.Check(); !status.ok()) {
      stream.Cancel(status);
      return status;
    }
    Poll(patience.NextCheck());
  }
  if (!exchange.answered()) {
    absl::Status status = stream.status();
    status.Update(absl::UnavailableError("the server ended the call"));
    if (!BrokeOff(status)) return status;
    return endpoint_.NoAnswer(status.message(),
                              channel_->GetState(/*try_to_connect=*/false) ==
                                  GRPC_CHANNEL_TRANSIENT_FAILURE);
  }
  reusable_ = true;
  last_heard_ = Clock::now();
  return absl::OkStatus();
}

bool Connection::Poll(WallClock::time_point until) {
  void* tag = nullptr;
  bool ok = false;
  if (!poller_.Next(&tag, &ok, /*may_spin=*/++polls_ <= kPollsOfSmallCall,
                    until))
    return false;
  Stream::Dispatch(tag, ok);
  return true;
}

bool Connection::Drain(WallClock::time_point until) {
  while ((run_stream_ && run_stream_->busy()) ||
         (other_stream_ && other_stream_->busy())) {
    if (!Poll(until)) return false;
  }
  // gRPC 1.51 never closes the socket of a channel that goes in mid-handshake.
  return shares_channel_ ||
         channel_->GetState(/*try_to_connect=*/false) !=
             GRPC_CHANNEL_CONNECTING ||
         channel_->WaitForStateChange(GRPC_CHANNEL_CONNECTING, until);
}

}  // namespace gatherd::internal
