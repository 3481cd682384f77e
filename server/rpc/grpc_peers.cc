#include "server/rpc/grpc_peers.h"

#include <algorithm>
#include <chrono>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/text_file.h"
#include "client/cpp/internal/replicas.h"
#include "grpcpp/alarm.h"
#include "grpcpp/generic/generic_stub.h"
#include "proto/wire/convert.h"
#include "proto/wire/payload.h"
#include "server/async/waiter.h"
#include "server/rpc/parse.h"

namespace gatherd {
namespace {

using std::chrono::milliseconds;

// A server allows a ping every 5 s.
constexpr internal::ReplicaTimes kPeerTimes{.between_pings = milliseconds(6000),
                                            .for_answer = milliseconds(2000),
                                            .between_dials = milliseconds(200)};

// Between the attempts of one call, in all: enough to resolve a name again, and
// to dial a replica that has just started.
constexpr milliseconds kPeerPatience{1000};
constexpr milliseconds kLongestPeerPause{50};

absl::StatusOr<ClientOptions> CredentialsFor(const ServerOptions& server) {
  ClientOptions options;
  if (!server.shards.token_file.empty()) {
    GATHERD_ASSIGN_OR_RETURN(const std::string text,
                             ReadTextFile(server.shards.token_file));
    const absl::string_view lines = absl::StripAsciiWhitespace(text);
    options.token = std::string(lines.substr(0, lines.find('\n')));
  }
  if (server.tls.certificate.empty()) return options;
  TlsOptions& tls = options.tls.emplace();
  tls.ca_file = server.shards.tls_ca;
  tls.server_name = server.shards.tls_name;
  if (!server.tls.client_ca.empty()) {
    tls.cert_file = server.tls.certificate;
    tls.key_file = server.tls.key;
  }
  return options;
}

grpc::ByteBuffer EncodeReads(int shard, int shards,
                             std::span<const ShardRead> reads,
                             const Requester& requester) {
  v1::ReadShardRequest request;
  request.set_shard(shard);
  request.set_shards(shards);
  request.set_request_id(requester.id);
  for (const ShardRead& read : reads) {
    v1::ShardRead& message = *request.add_reads();
    message.set_tensor(read.tensor->name);
    wire::WriteType(read.tensor->type, *message.mutable_type());
    message.set_version(read.tensor->version);
    message.set_length(read.length);
    message.mutable_starts()->Add(read.starts.begin(), read.starts.end());
  }
  return wire::Encode(request);
}

absl::Status FillDestinations(wire::Slices answer,
                              std::span<const ShardRead> reads) {
  v1::ReadShardResponse header;
  GATHERD_ASSIGN_OR_RETURN(const wire::Chunk chunk,
                           wire::Decode(std::move(answer), header));
  wire::Payload payload;
  for (const ShardRead& read : reads) payload.Append(read.destination);
  const bool fits = std::ranges::all_of(
      chunk.pieces, [&](const auto& piece) { return payload.Fill(piece); });
  if (fits && payload.remaining() == 0) return absl::OkStatus();
  return absl::InternalError("its answer has the wrong size");
}

// Why a call failed, as this server's own client should hear it: a peer's
// "bad token" or "no such method" is not about that client's request.
absl::Status Interpret(const grpc::Status& ended,
                       const grpc::ClientContext& context) {
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto named = trailers.find(wire::kReasonTrailer);
  const Reason reason =
      named == trailers.end()
          ? Reason::kNone
          : wire::ReadReason({named->second.begin(), named->second.end()});
  absl::Status status = WithReason(reason, wire::FromGrpc(ended));
  if (absl::IsDeadlineExceeded(status)) return status;
  // A server gives each of its refusals an id, unless it is not one of ours.
  const bool refused = trailers.contains(wire::kRequestIdTrailer) ||
                       absl::IsUnimplemented(status);
  if (!refused || absl::IsUnavailable(status) || absl::IsCancelled(status))
    return absl::UnavailableError(status.message());
  if (absl::IsResourceExhausted(status) || absl::IsFailedPrecondition(status))
    return status;
  return WithReason(Reason::kShardsDisagree,
                    absl::FailedPreconditionError(status.message()));
}

Task<absl::StatusOr<wire::Slices>> CallOnce(
    std::shared_ptr<grpc::Channel> channel, std::string authorization,
    const grpc::ByteBuffer& request, Queue& queue, const Requester& requester) {
  grpc::ClientContext context;
  context.set_deadline(requester.deadline);
  if (!authorization.empty())
    context.AddMetadata("authorization", authorization);
  grpc::GenericStub stub(channel);
  const auto call = stub.PrepareUnaryCall(
      &context, "/gatherd.v1.TensorService/ReadShard", request, &queue);
  call->StartCall();
  grpc::ByteBuffer answer;
  grpc::Status status;
  Operation finished;
  call->Finish(&answer, &status, finished.Start());
  const std::stop_callback cancel(requester.stop, [&] { context.TryCancel(); });
  co_await finished.Wait();
  GATHERD_CO_RETURN_IF_ERROR(CheckNotStopped(requester.stop));
  if (!status.ok()) co_return Interpret(status, context);
  co_return wire::TakeSlices(answer);
}

}  // namespace

struct GrpcPeers::Link {
  explicit Link(internal::Endpoint endpoint) : endpoint(std::move(endpoint)) {}

  const internal::Endpoint endpoint;
  internal::Replicas replicas{endpoint, kPeerTimes};
};

GrpcPeers::GrpcPeers(Frontend& frontend)
    : frontend_(frontend), peers_(frontend.options.shards.addresses.size()) {}

ShardLayout GrpcPeers::layout() const {
  return {frontend_.options.shards.own.value_or(0),
          static_cast<int>(peers_.size())};
}

absl::Status GrpcPeers::LoadCredentials() {
  GATHERD_ASSIGN_OR_RETURN(const ClientOptions options,
                           CredentialsFor(frontend_.options));
  for (int shard = 0; shard < layout().count; ++shard) {
    if (shard == layout().own) continue;
    GATHERD_ASSIGN_OR_RETURN(
        internal::Endpoint endpoint,
        internal::Endpoint::Create(frontend_.options.shards.addresses[shard],
                                   options));
    Peer& peer = peers_[shard];
    const MutexLock lock(peer.mutex);
    if (peer.link == nullptr || peer.link->endpoint.Save() != endpoint.Save() ||
        peer.link->endpoint.authorization() != endpoint.authorization())
      peer.link = std::make_shared<Link>(std::move(endpoint));
  }
  return absl::OkStatus();
}

void GrpcPeers::Start(std::span<const std::unique_ptr<Queue>> queues) {
  queues_ = queues;
  RenewChannels();
  renewer_.emplace(milliseconds(100), [this] { RenewChannels(); });
}

void GrpcPeers::RenewChannels() {
  for (Peer& peer : peers_) {
    peer.mutex.Lock();
    const std::shared_ptr<Link> link = peer.link;
    std::shared_ptr<grpc::Channel> channel = peer.channel;
    peer.mutex.Unlock();
    if (link == nullptr) continue;
    channel = link->replicas.Channel(
        /*after_failure=*/channel != nullptr &&
        channel->GetState(/*try_to_connect=*/true) != GRPC_CHANNEL_READY);
    const MutexLock lock(peer.mutex);
    peer.channel.swap(channel);
  }
}

Task<absl::Status> GrpcPeers::Read(int shard, std::span<const ShardRead> reads,
                                   const Requester& requester) {
  Peer& peer = peers_[shard];
  const grpc::ByteBuffer request =
      EncodeReads(shard, layout().count, reads, requester);
  absl::StatusOr<wire::Slices> answer =
      co_await CallAnyReplica(peer, request, requester);
  absl::Status status = answer.status();
  if (answer.ok()) {
    co_await frontend_.engine.threads.Enter(CanParseQuickly(*answer),
                                            requester.client);
    status = FillDestinations(*std::move(answer), reads);
  }
  if (status.ok()) {
    int64_t bytes = 0;
    for (const ShardRead& read : reads) bytes += read.bytes();
    peer.traffic.calls += bytes > 0 ? 1 : 0;
    peer.traffic.bytes += bytes;
    co_return status;
  }
  const std::string name = absl::StrCat(
      "shard ", shard, " (", frontend_.options.shards.addresses[shard], ")");
  if (!absl::IsUnavailable(status)) co_return WithContext(name, status);
  // When a whole set stops, the client should go on with the next one.
  co_return WithReason(
      frontend_.draining ? Reason::kShuttingDown : Reason::kShardUnavailable,
      WithContext(name + " does not answer", status));
}

Task<absl::StatusOr<wire::Slices>> GrpcPeers::CallAnyReplica(
    Peer& peer, const grpc::ByteBuffer& request, const Requester& requester) {
  Queue& queue = *queues_[turns_++ % queues_.size()];
  const auto attempt = [&] {
    const MutexLock lock(peer.mutex);
    return CallOnce(peer.channel, peer.link->endpoint.authorization(), request,
                    queue, requester);
  };
  // Otherwise an attempt would wait for a dial that may take seconds to fail.
  const auto is_connected = [&] {
    const MutexLock lock(peer.mutex);
    return peer.channel->GetState(/*try_to_connect=*/true) ==
           GRPC_CHANNEL_READY;
  };
  // A drain waits for this call, and its client has other servers to try.
  const auto patience = [&] {
    return frontend_.draining ? kLongestPeerPause : kPeerPatience;
  };
  absl::StatusOr<wire::Slices> answer = co_await attempt();
  for (milliseconds pause{0}, paused{0};
       absl::IsUnavailable(answer.status()) && paused < patience();
       pause = std::min(2 * pause + milliseconds(1), kLongestPeerPause)) {
    grpc::Alarm alarm;
    Operation sleep;
    alarm.Set(&queue, std::chrono::system_clock::now() + pause, sleep.Start());
    co_await sleep.Wait();
    paused += pause;
    GATHERD_CO_RETURN_IF_ERROR(CheckNotStopped(requester.stop));
    if (is_connected()) answer = co_await attempt();
  }
  co_return std::move(answer);
}

}  // namespace gatherd
