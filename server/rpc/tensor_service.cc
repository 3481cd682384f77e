#include "server/rpc/tensor_service.h"

#include <algorithm>
#include <array>
#include <functional>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "gatherd/v1/gatherd.grpc.pb.h"
#include "server/rpc/catalog.h"
#include "server/rpc/run.h"
#include "server/rpc/run_many.h"
#include "server/rpc/run_stream.h"
#include "server/rpc/shard_calls.h"

namespace gatherd {
namespace {

using Generated = v1::TensorService;
using Raw = WithMethods<
    Generated::Service, Generated::WithRawMethod_Run,
    Generated::WithRawMethod_RunStream, Generated::WithRawMethod_RunMany,
    Generated::WithRawMethod_OpenLease, Generated::WithRawMethod_Release,
    Generated::WithRawMethod_OpenArena, Generated::WithRawMethod_LendBlock,
    Generated::WithRawMethod_GetTensor, Generated::WithRawMethod_ListTensors,
    Generated::WithRawMethod_DropTensor, Generated::WithRawMethod_ListDevices,
    Generated::WithRawMethod_DescribeServer,
    Generated::WithRawMethod_ListShards, Generated::WithRawMethod_ReadShard>;

enum class Work : char { kQuick, kSlow };

template <auto kAnswer, Work kWork, typename Request>
Task<Answer> AnswerFromCatalog(RequestScope& scope, const Request& request) {
  co_await scope.frontend.engine.threads.Enter(kWork == Work::kQuick);
  co_return Encode(kAnswer(scope.frontend, request));
}

Task<Answer> AnswerDrop(RequestScope& scope,
                        const v1::DropTensorRequest& request) {
  co_return Encode(co_await DropTensor(scope, request));
}

using Send = absl::FunctionRef<void(wire::MessageWriter&)>;

// Sends what `kOpen` makes, and closes that when the call ends.
template <typename Request, auto kOpen, auto kClose>
Task<absl::Status> HoldOpen(Frontend& frontend, Call& call, const char* op,
                            wire::Slices bytes, Send send) {
  Request request;
  decltype(kOpen(frontend, call, request)) opened;
  {
    RequestScope scope(frontend, call, op);
    absl::Status allowed = scope.Authorize();
    if (allowed.ok())
      allowed = Parse(std::move(bytes), request, frontend).status();
    opened = allowed.ok() ? kOpen(frontend, call, request) : allowed;
    GATHERD_CO_RETURN_IF_ERROR(scope.Finish(opened.status()));
    wire::MessageWriter response(opened->SerializeAsString());
    send(response);
  }
  co_await call.end.Wait();
  co_await frontend.engine.threads.Enter();  // Freeing gigabytes takes a while.
  kClose(frontend, call, *opened);
  co_return absl::OkStatus();
}

Task<Answer> LendBlock(RequestScope& scope,
                       const v1::LendBlockRequest& request) {
  if (request.size() <= 0) {
    co_return absl::InvalidArgumentError(
        absl::StrCat("size is ", request.size(), ", but must be above 0"));
  }
  const absl::StatusOr<std::shared_ptr<Arena>> found =
      scope.frontend.arenas.Find(request.arena());
  if (!found.ok()) co_return found.status();
  Arena& arena = **found;
  TimeSlice slice(scope.frontend.engine.threads, scope.call.client);
  const Arena::Hold block = co_await arena.Acquire(request.size(), slice);
  v1::LendBlockResponse response;
  if (block != nullptr) {
    arena.Lend(block, request.revocable());
    response.set_block(block->id);
  }
  co_return wire::Encode(response);
}

// A method that takes one message.
template <typename Responder, typename Handler>
struct Method {
  absl::string_view name;
  void (Raw::*accept)(grpc::ServerContext*, grpc::ByteBuffer*, Responder*,
                      grpc::CompletionQueue*, Queue*, void*);
  const char* op;
  Handler* handler;
};
using UnaryMethod =
    Method<UnaryResponder, Task<Answer>(RequestScope&, wire::Slices)>;
using HeldMethod =
    Method<Writer, Task<absl::Status>(Frontend&, Call&, const char*,
                                      wire::Slices, Send)>;

template <typename Request, auto kHandler>
Task<Answer> ParseAndAnswer(RequestScope& scope, wire::Slices bytes) {
  static constexpr auto kKept = kHandler;  // The task refers to it.
  return AnswerMessage<Request>(scope, std::move(bytes), kKept);
}

template <typename Request, auto kAnswer, Work kWork>
Task<Answer> FromCatalog(RequestScope& scope, wire::Slices bytes) {
  static constexpr auto kHandler = AnswerFromCatalog<kAnswer, kWork, Request>;
  return AnswerMessage<Request>(scope, std::move(bytes), kHandler);
}

constexpr auto kUnaryMethods = std::to_array<UnaryMethod>({
    {"Run", &Raw::RequestRun, "run", ParseAndAnswer<v1::RunRequest, RunUnary>},
    {"Release", &Raw::RequestRelease, "release",
     FromCatalog<v1::ReleaseRequest, Release, Work::kSlow>},
    {"LendBlock", &Raw::RequestLendBlock, "lend_block",
     ParseAndAnswer<v1::LendBlockRequest, LendBlock>},
    {"GetTensor", &Raw::RequestGetTensor, "tensor",
     FromCatalog<v1::GetTensorRequest, GetTensor, Work::kQuick>},
    {"ListTensors", &Raw::RequestListTensors, "tensors",
     FromCatalog<v1::ListTensorsRequest, ListTensors, Work::kSlow>},
    {"DropTensor", &Raw::RequestDropTensor, "drop",
     ParseAndAnswer<v1::DropTensorRequest, AnswerDrop>},
    {"ListDevices", &Raw::RequestListDevices, "devices",
     FromCatalog<v1::ListDevicesRequest, ListDevices, Work::kQuick>},
    {"DescribeServer", &Raw::RequestDescribeServer, "describe_server",
     FromCatalog<v1::DescribeServerRequest, DescribeServer, Work::kQuick>},
    {"ListShards", &Raw::RequestListShards, "shards",
     ParseAndAnswer<v1::ListShardsRequest, ListShards>},
    {"ReadShard", &Raw::RequestReadShard, "read_shard",
     ParseAndAnswer<v1::ReadShardRequest, ReadShard>},
});

constexpr auto kHeldMethods = std::to_array<HeldMethod>({
    {"OpenLease", &Raw::RequestOpenLease, "open_lease",
     HoldOpen<v1::OpenLeaseRequest, OpenLease, CloseLease>},
    {"OpenArena", &Raw::RequestOpenArena, "open_arena",
     HoldOpen<v1::OpenArenaRequest, OpenArena, CloseArena>},
});

class GrpcMessages final : public MessageStream {
 public:
  GrpcMessages(Call& call, RawStream& stream) : call_(call), stream_(stream) {}

  Operation::Awaiter Read() override {
    stream_.Read(&message_, call_.read.Start());
    return call_.read.Wait();
  }
  wire::Slices TakeMessage() override { return wire::TakeSlices(message_); }
  void Write(wire::MessageWriter& message) override {
    stream_.Write(message.Finish(), call_.write.Start());
  }

 private:
  Call& call_;
  RawStream& stream_;
  grpc::ByteBuffer message_;
};

Task<absl::Status> RunManyOverGrpc(Frontend& frontend, Call& call,
                                   RawStream& stream) {
  GrpcMessages messages(call, stream);
  co_return co_await RunMany(frontend, call, messages);
}

Task<absl::Status> HoldOverGrpc(const HeldMethod* method, Frontend& frontend,
                                GrpcCall& call, Writer& writer) {
  const auto send = [&](wire::MessageWriter& message) {
    writer.Write(message.Finish(), call.write.Start());
  };
  co_return co_await method->handler(frontend, call, method->op,
                                     wire::TakeSlices(call.request), send);
}

class TensorService final : public Service {
 public:
  grpc::Service& grpc_service() override { return raw_; }

  void Accept(Frontend& frontend, Queue& queue) override {
    const auto bound = [this](auto method) {
      return std::bind_front(method, &raw_);
    };
    ServeCalls<RawStream>(frontend, queue, bound(&Raw::RequestRunStream),
                          RunStream);
    ServeCalls<RawStream>(frontend, queue, bound(&Raw::RequestRunMany),
                          RunManyOverGrpc);
    for (const UnaryMethod& method : kUnaryMethods)
      ServeUnary(frontend, queue, bound(method.accept), method.op,
                 method.handler);
    for (const HeldMethod& method : kHeldMethods)
      ServeCalls<Writer>(frontend, queue, bound(method.accept),
                         std::bind_front(HoldOverGrpc, &method));
  }

 private:
  Raw raw_;
};

}  // namespace

Task<absl::Status> ServeTensorMethod(absl::string_view method,
                                     Frontend& frontend, Call& call,
                                     MessageStream& stream) {
  GATHERD_CO_RETURN_IF_ERROR(AuthorizeStream(frontend, call));
  if (method == "RunMany") co_return co_await RunMany(frontend, call, stream);
  const auto* held = std::ranges::find(kHeldMethods, method, &HeldMethod::name);
  const auto* unary =
      std::ranges::find(kUnaryMethods, method, &UnaryMethod::name);
  if (held == kHeldMethods.end() && unary == kUnaryMethods.end()) {
    co_return absl::UnimplementedError(
        absl::StrCat("the local channel has no method ", Quote(method)));
  }
  ++call.upload_steps;  // So that --stall-timeout applies.
  ++call.uploads;
  const bool received = co_await stream.Read();
  --call.uploads;
  if (!received) co_return absl::CancelledError("the client has gone");
  const auto send = [&](wire::MessageWriter& message) {
    stream.Write(message);
  };
  if (held != kHeldMethods.end()) {
    co_return co_await held->handler(frontend, call, held->op,
                                     stream.TakeMessage(), send);
  }
  // NOLINTNEXTLINE(misc-const-correctness): the handler changes it.
  RequestScope scope(frontend, call, unary->op);
  Answer answer = co_await unary->handler(scope, stream.TakeMessage());
  GATHERD_CO_RETURN_IF_ERROR(scope.Finish(answer.status()));
  wire::MessageWriter response(wire::TakeSlices(*answer));
  send(response);
  co_return absl::OkStatus();
}

std::unique_ptr<Service> NewTensorService() {
  return std::make_unique<TensorService>();
}

}  // namespace gatherd
