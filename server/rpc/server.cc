#include "server/rpc/server.h"

#include <linux/sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/socket.h"
#include "base/status.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server.h"
#include "grpcpp/server_builder.h"
#include "proto/wire/poll.h"
#include "server/rpc/coroutine.h"
#include "server/rpc/run.h"
#include "server/rpc/service.h"

namespace gatherd {
namespace {

void Configure(grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // A second server on the port would get half of the calls, without the
  // tensors.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  // A small compressed message could unpack to any size.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
}

// gRPC replaces whatever socket is at a path, even one that is being served.
bool IsLiveUnixSocket(absl::string_view address) {
  return absl::ConsumePrefix(&address, "unix:") && ConnectUnix(address).valid();
}

// From Linux 6.12 on, a thread that asks for short time slices preempts others
// when it wakes, so a small call does not wait for a tick behind a large one.
void AskForShortSlices() {
  // The kernel's sched_attr, which glibc 2.36 does not declare.
  struct {
    uint32_t size = sizeof(*this);
    uint32_t policy = SCHED_OTHER;
    uint64_t flags = SCHED_FLAG_RESET_ON_FORK;
    int32_t nice = getpriority(PRIO_PROCESS, 0);
    uint32_t priority = 0;
    uint64_t slice_ns = 300'000;
    std::array<uint64_t, 2> unused = {};
  } attributes;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

void Poll(grpc::ServerCompletionQueue* queue, const Service* service) {
  AskForShortSlices();
  wire::Poller poller(*queue);
  void* tag = nullptr;
  bool ok = false;
  while (poller.Next(&tag, &ok, /*may_spin=*/!service->busy(),
                     std::chrono::system_clock::time_point::max())) {
    static_cast<Operation*>(tag)->Complete(ok);
  }
}

class GrpcServer final : public Server {
 public:
  explicit GrpcServer(Engine& engine) : service_(Service::Create(engine)) {}

  ~GrpcServer() override {
    if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now());
    service_->Join();
    for (const auto& queue : queues_) queue->Shutdown();
    for (std::thread& poller : pollers_) poller.join();
  }

  absl::Status Listen(const std::string& address) {
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
    grpc::ServerBuilder builder;
    Configure(builder);
    int port = 0;
    builder.AddListeningPort(address, grpc::InsecureServerCredentials(), &port);
    service_->RegisterWith(builder);
    // Pollers that outnumber the free cores only pass the work between them.
    queues_.resize(
        std::clamp(std::thread::hardware_concurrency() / 2, 1U, 16U));
    for (auto& queue : queues_) queue = builder.AddCompletionQueue();

    if (!IsLiveUnixSocket(address)) server_ = builder.BuildAndStart();
    if (server_ == nullptr) {
      return absl::UnavailableError(
          absl::StrCat("cannot listen on ", Quote(address),
                       ": it is in use, or is not HOST:PORT or unix:PATH"));
    }
    const bool any_port =
        !absl::StartsWith(address, "unix:") && absl::EndsWith(address, ":0");
    address_ = any_port
                   ? absl::StrCat(address.substr(0, address.size() - 1), port)
                   : address;

    for (const auto& queue : queues_) {
      service_->Accept(*queue);
      pollers_.emplace_back(Poll, queue.get(), service_.get());
    }
    return absl::OkStatus();
  }

  const std::string& address() const override { return address_; }

 private:
  std::unique_ptr<Service> service_;
  std::vector<std::unique_ptr<grpc::ServerCompletionQueue>> queues_;
  std::unique_ptr<grpc::Server> server_;
  std::vector<std::thread> pollers_;
  std::string address_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Server>> Server::Start(
    const std::string& address, Engine& engine) {
  auto server = std::make_unique<GrpcServer>(engine);
  GATHERD_RETURN_IF_ERROR(server->Listen(address));
  return server;
}

}  // namespace gatherd
