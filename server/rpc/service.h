// What the services have in common: how a call is accepted and finished.

#ifndef GATHERD_SERVER_RPC_SERVICE_H_
#define GATHERD_SERVER_RPC_SERVICE_H_

#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/status.h"
#include "base/task.h"
#include "grpcpp/impl/service_type.h"
#include "grpcpp/support/async_stream.h"
#include "grpcpp/support/async_unary_call.h"
#include "proto/wire/convert.h"
#include "proto/wire/frame.h"
#include "server/rpc/grpc_call.h"
#include "server/rpc/parse.h"
#include "server/rpc/request_scope.h"

namespace gatherd {

// A gRPC service whose methods are all raw, and served by coroutines.
class Service {
 public:
  virtual ~Service() = default;

  virtual grpc::Service& grpc_service() = 0;

  // Starts accepting calls on `queue`, whose tags are all Operations.
  virtual void Accept(Frontend& frontend, Queue& queue) = 0;
};

// gRPC's own would add polling threads, which double the time of a small call.
std::unique_ptr<Service> NewHealthService();

// `Base` inside each of the generated WithRawMethod_ templates.
template <typename Base, template <class> class... Methods>
struct WithMethods : Base {};
template <typename Base, template <class> class First,
          template <class> class... Rest>
struct WithMethods<Base, First, Rest...> : WithMethods<First<Base>, Rest...> {};

using UnaryResponder = grpc::ServerAsyncResponseWriter<grpc::ByteBuffer>;
using Writer = grpc::ServerAsyncWriter<grpc::ByteBuffer>;
using RawStream =
    grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

// Waits for one call, starts its own successor, and then serves the call.
// `method` is a generated Request method, bound to its service. `handler` is a
// coroutine from the frontend, the call and its responder to the final status.
// Only one that answers a unary call finishes the call itself.
template <typename Responder, typename Method, typename Handler>
Detached ServeCalls(Frontend& frontend, Queue& queue, Method method,
                    Handler handler) {
  GrpcCall call(frontend.calls, queue);
  Responder responder(&call.context);
  if constexpr (std::is_same_v<Responder, RawStream>) {
    method(&call.context, &responder, &queue, &queue, call.read.Start());
  } else {
    method(&call.context, &call.request, &responder, &queue, &queue,
           call.read.Start());
  }
  if (const bool accepted = co_await call.read.Wait(); !accepted) co_return;
  ServeCalls<Responder>(frontend, queue, method, handler);
  call.MarkAccepted(frontend.tokens);

  absl::Status status;
  if constexpr (std::is_same_v<Responder, RawStream>)
    status = AuthorizeStream(frontend, call);
  if (status.ok()) status = co_await handler(frontend, call, responder);
  co_await call.write.Wait();
  if (const std::string id = RequestIdOf(status); !id.empty())
    call.context.AddTrailingMetadata(wire::kRequestIdTrailer, id);
  if (const Reason reason = ReasonOf(status); reason != Reason::kNone)
    call.context.AddTrailingMetadata(wire::kReasonTrailer,
                                     wire::NameOf(reason));
  if constexpr (!std::is_same_v<Responder, UnaryResponder>) {
    responder.Finish(wire::ToGrpc(status), call.write.Start());
  } else if (!status.ok()) {
    responder.FinishWithError(wire::ToGrpc(status), call.write.Start());
  }
  co_await call.write.Wait();
  co_await call.end.Wait();
}

using Answer = absl::StatusOr<grpc::ByteBuffer>;

template <typename Response>
Answer Encode(const absl::StatusOr<Response>& response) {
  if (!response.ok()) return response.status();
  return wire::Encode(*response);
}

// Authorises and parses a request that is one message, and hands it to
// `handler`, a coroutine from the scope and the Request to an Answer.
template <typename Request, typename Handler>
Task<Answer> AnswerMessage(RequestScope& scope, wire::Slices bytes,
                           const Handler& handler) {
  if (const absl::Status status = scope.Authorize(); !status.ok())
    co_return status;
  co_await scope.frontend.engine.threads.Enter(CanParseQuickly(bytes));
  Request request;
  absl::StatusOr<Parsed> parsed =
      Parse(std::move(bytes), request, scope.frontend);
  if (!parsed.ok()) co_return parsed.status();
  parsed->chunk = {};  // Lets gRPC's copy go.
  co_return co_await handler(scope, request);
}

// Makes such a handler one that takes the request's bytes. Its tasks refer to
// it.
template <typename Request, typename Handler>
auto Parsing(Handler handler) {
  return [handler](RequestScope& scope, wire::Slices bytes) {
    return AnswerMessage<Request>(scope, std::move(bytes), handler);
  };
}

// Serves a unary method with one of those. `op` names it in logs and metrics.
template <typename Method, typename Handler>
void ServeUnary(Frontend& frontend, Queue& queue, Method method, const char* op,
                Handler handler) {
  // The closure lives in the frame of ServeCalls, which outlives its coroutine.
  ServeCalls<UnaryResponder>(
      frontend, queue, method,
      [op, handler](Frontend& frontend, GrpcCall& call,
                    UnaryResponder& responder) -> Task<absl::Status> {
        // NOLINTNEXTLINE(misc-const-correctness): the handler changes it.
        RequestScope scope(frontend, call, op);
        const Answer answer =
            co_await handler(scope, wire::TakeSlices(call.request));
        const absl::Status status = scope.Finish(answer.status());
        if (status.ok())
          responder.Finish(*answer, grpc::Status::OK, call.write.Start());
        co_return status;
      });
}

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_SERVICE_H_
