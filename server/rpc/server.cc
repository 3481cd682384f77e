#include "server/rpc/server.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <limits>
#include <optional>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/resource_quota.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "grpcpp/version_info.h"
#include "server/access/endpoint.h"
#include "server/inference/service.h"
#include "server/log/log.h"
#include "server/rpc/acceptor.h"
#include "server/rpc/grpc_peers.h"
#include "server/rpc/poller.h"
#include "server/rpc/tensor_service.h"

namespace gatherd {
namespace {

using std::chrono::milliseconds;

// For each transport's own buffers.
int64_t BufferBytes(const Frontend& frontend) {
  return std::max(frontend.engine.limits.memory / 5,
                  8 * frontend.options.max_message_size);
}

void Configure(grpc::ServerBuilder& builder, const Frontend& frontend) {
  const ServerOptions& options = frontend.options;
  builder.SetMaxReceiveMessageSize(options.max_message_size);
  // The last resort, when gRPC's buffers outgrow what flow control allows for:
  // it cancels calls. It checks a message's size only after buffering it.
  grpc::ResourceQuota quota;
  quota.Resize(BufferBytes(frontend));
  builder.SetResourceQuota(quota);
  // A suspended client answers no ping, so the Acceptor has its kernel asked.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS,
                             std::numeric_limits<int>::max());
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // By default the clients' pings would count as abuse.
  builder.AddChannelArgument(
      GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000);
  // A small compressed message could unpack to any size.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
}

void WarnIfGrpcIsOld() {
  constexpr int kCurrentMinorVersion = 83;  // As in the image and the wheel.
  if constexpr (GRPC_CPP_VERSION_MINOR < kCurrentMinorVersion) {
    Log(LogLevel::kWarn,
        "listening beyond loopback on an old gRPC, whose published flaws may "
        "let a peer without a token stop the server; expose the container "
        "image or the wheel's programs instead",
        {{"grpc", GRPC_CPP_VERSION_STRING}});
  }
}

class GrpcServer final : public Server {
 public:
  GrpcServer(const ServerOptions& options, Engine& engine, Arenas& arenas)
      : tls_(options.tls),
        frontend_{.engine = engine, .arenas = arenas, .options = options} {
    if (options.shards.own)
      engine.peers = frontend_.peers = &peers_.emplace(frontend_);
    services_.push_back(NewTensorService());
    services_.push_back(NewHealthService());
    services_.push_back(oip::NewInferenceService());
  }

  ~GrpcServer() override {
    // A server that failed to start stays on its queues' lists, so Shutdown
    // would complain. They are empty, and their destructors do the same job.
    if (server_ == nullptr) return;
    acceptor_->Stop();
    local_->Close();
    server_->Shutdown(std::chrono::system_clock::now());
    frontend_.calls.AwaitNone();
    for (const auto& queue : queues_) queue->Shutdown();
    for (std::thread& poller : pollers_) poller.join();
  }

  absl::Status Prepare() {
    const ServerOptions& options = frontend_.options;
    const bool guarded = tls_.enabled() && authenticates();
    for (const std::string& address : options.listen) {
      GATHERD_ASSIGN_OR_RETURN(endpoints_.emplace_back(),
                               Endpoint::Parse(address));
      if (endpoints_.back().is_local() || guarded || options.insecure) continue;
      return absl::InvalidArgumentError(
          absl::StrCat("other machines can reach ", Quote(address),
                       ", so it needs --tls-cert and --tls-key, with a token "
                       "or --tls-client-ca; or else --insecure"));
    }
    // The library would take a bare port to mean every interface.
    if (!options.metrics_listen.empty())
      GATHERD_RETURN_IF_ERROR(Endpoint::Parse(options.metrics_listen).status());
    if (peers_ && frontend_.tokens.required() &&
        options.shards.token_file.empty()) {
      return absl::InvalidArgumentError(
          "the server demands a token, so its shards need --shard-token-file");
    }
    GATHERD_RETURN_IF_ERROR(ReloadTokens());
    return ReloadCertificates();
  }

  absl::StatusOr<std::vector<std::string>> Listen() override {
    const ServerOptions& options = frontend_.options;
    if (!options.metrics_listen.empty()) {
      GATHERD_ASSIGN_OR_RETURN(
          frontend_.metrics,
          Metrics::Serve(options.metrics_listen, frontend_.engine,
                         frontend_.arenas));
    }
    std::vector<std::unique_ptr<Listener>> listeners;
    std::vector<std::string> addresses;
    for (const Endpoint& endpoint : endpoints_) {
      GATHERD_ASSIGN_OR_RETURN(listeners.emplace_back(),
                               Listener::Open(endpoint, options.socket_group));
      addresses.push_back(listeners.back()->address());
    }
    if (!std::ranges::all_of(endpoints_, &Endpoint::is_local))
      WarnIfGrpcIsOld();
    GATHERD_ASSIGN_OR_RETURN(
        local_,
        LocalServer::Start(frontend_, CountPollers(), BufferBytes(frontend_)));
    GATHERD_RETURN_IF_ERROR(StartGrpc());
    GATHERD_RETURN_IF_ERROR(acceptor_->Start(std::move(listeners), *local_));
    return addresses;
  }

  absl::Status ReloadTokens() override { return frontend_.tokens.Load(); }
  absl::Status ReloadCertificates() override {
    GATHERD_RETURN_IF_ERROR(tls_.Load());
    if (tls_.checks_clients()) frontend_.local_address.ChangeKey();
    return peers_ ? peers_->LoadCredentials() : absl::OkStatus();
  }

  void Drain() override {
    frontend_.draining = true;
    frontend_.engine.devices.health_changes().Announce();
    if (frontend_.options.drain_timeout.count() == 0) return;
    const auto deadline = Calls::Clock::now() + frontend_.options.drain_timeout;
    if (!frontend_.calls.AwaitIdle(deadline)) {
      Log(LogLevel::kWarn,
          "cancelling the requests that outlasted --drain-timeout");
      return;
    }
    // Lets health watchers hear, and the kernel send the last answers.
    frontend_.calls.AwaitClosed(
        std::min(deadline, Calls::Clock::now() + milliseconds(200)));
  }

 private:
  bool authenticates() const {
    return tls_.checks_clients() || frontend_.tokens.required();
  }

  // Those that outnumber the free cores only pass the work between them.
  int CountPollers() const {
    return std::clamp<int64_t>(frontend_.engine.limits.threads / 2, 1, 16);
  }

  absl::Status StartGrpc() {
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    Configure(builder, frontend_);
    for (const auto& service : services_)
      builder.RegisterService(&service->grpc_service());
    queues_.resize(CountPollers());
    for (auto& queue : queues_) queue = builder.AddCompletionQueue();
    acceptor_ = std::make_unique<Acceptor>(
        builder, tls_.enabled() ? &tls_ : nullptr,
        /*owner_only=*/!authenticates() && !frontend_.options.insecure,
        /*idle_time=*/2 * frontend_.options.stall_timeout);
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) return absl::InternalError("gRPC did not start");
    if (peers_) peers_->Start(queues_);
    for (const auto& queue : queues_) {
      for (const auto& service : services_) service->Accept(frontend_, *queue);
      pollers_.emplace_back(ServeQueue, std::ref(*queue), std::ref(frontend_));
    }
    return absl::OkStatus();
  }

  Tls tls_;
  std::vector<Endpoint> endpoints_;
  std::unique_ptr<Acceptor> acceptor_;
  std::vector<std::unique_ptr<Service>> services_;
  std::vector<std::unique_ptr<Queue>> queues_;
  std::unique_ptr<grpc::Server> server_;
  Frontend frontend_;  // After the server, which the last calls still refer to.
  std::optional<GrpcPeers> peers_;
  std::unique_ptr<LocalServer> local_;
  std::vector<std::thread> pollers_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Create(
    const ServerOptions& options, Engine& engine, Arenas& arenas) {
  auto server = std::make_unique<GrpcServer>(options, engine, arenas);
  GATHERD_RETURN_IF_ERROR(server->Prepare());
  return server;
}

}  // namespace gatherd
