#include "server/rpc/service.h"

#include <chrono>
#include <functional>
#include <string>
#include <utility>

#include "absl/synchronization/mutex.h"
#include "gatherd/v1/gatherd.grpc.pb.h"
#include "grpc/health/v1/health.grpc.pb.h"
#include "grpcpp/alarm.h"
#include "grpcpp/server_builder.h"
#include "proto/wire/convert.h"
#include "proto/wire/frame.h"
#include "server/engine/catalog.h"
#include "server/engine/health.h"
#include "server/rpc/coroutine.h"
#include "server/rpc/run.h"
#include "server/rpc/thread_pool.h"

namespace gatherd {
namespace {

using Generated = v1::TensorService;
template <template <class> class... Methods>
struct With;
template <>
struct With<> {
  using Type = Generated::Service;
};
template <template <class> class Method, template <class> class... Rest>
struct With<Method, Rest...> {
  using Type = Method<typename With<Rest...>::Type>;
};

using RawService =
    With<Generated::WithRawMethod_Run, Generated::WithRawMethod_RunStream,
         Generated::WithRawMethod_OpenLease, Generated::WithRawMethod_OpenArena,
         Generated::WithRawMethod_LendBlock, Generated::WithRawMethod_GetTensor,
         Generated::WithRawMethod_ListTensors,
         Generated::WithRawMethod_DropTensor,
         Generated::WithRawMethod_ListDevices,
         Generated::WithRawMethod_DescribeServer>::Type;

using Health = grpc::health::v1::Health;
using RawHealth =
    Health::WithRawMethod_Check<Health::WithRawMethod_Watch<Health::Service>>;

using Queue = grpc::ServerCompletionQueue;

constexpr std::chrono::milliseconds kWatchInterval{100};

// Completes when a call ends for any reason, and stops the work done for it.
struct CallEnd final : Operation {
  void Complete(bool ok) override {
    cancellation.Cancel();
    Operation::Complete(ok);
  }

  Cancellation cancellation;
};

// Counts the calls that exist, accepted or not.
class CallCount {
 public:
  void Add(int change) {
    const absl::MutexLock lock(&mutex_);
    count_ += change;
  }

  void AwaitZero() {
    const absl::MutexLock lock(
        &mutex_,
        absl::Condition(+[](int* count) { return *count == 0; }, &count_));
  }

 private:
  absl::Mutex mutex_;
  int count_ ABSL_GUARDED_BY(mutex_) = 0;
};

// Once accepted, a call must await `end` before it is destroyed. gRPC never
// delivers that tag for a call that was not accepted.
template <typename Responder>
struct Call {
  explicit Call(CallCount& count) : counted(&count) {
    count.Add(1);
    context.AsyncNotifyWhenDone(end.Start());
  }

  struct Uncount {
    void operator()(CallCount* count) const { count->Add(-1); }
  };
  std::unique_ptr<CallCount, Uncount> counted;  // First, so that it goes last.
  grpc::ServerContext context;
  Responder responder{&context};
  grpc::ByteBuffer request;
  Operation operation;
  CallEnd end;
};

class ServiceImpl final : public Service {
 public:
  explicit ServiceImpl(Engine& engine) : engine_(engine) {}

  void RegisterWith(grpc::ServerBuilder& builder) override {
    builder.RegisterService(&raw_);
    builder.RegisterService(&health_);
  }

  void Accept(Queue& queue) override {
    ServeHealthWatch(queue);
    ServeCatalog(queue, std::bind_front(&RawHealth::RequestCheck, &health_),
                 CheckHealth);
    ServeRunStream(queue);
    ServeHeldOpen(queue, std::bind_front(&RawService::RequestOpenLease, &raw_),
                  OpenLease, CloseLease);
    ServeHeldOpen(queue, std::bind_front(&RawService::RequestOpenArena, &raw_),
                  OpenArena, CloseArena);
    ServeCatalog(queue, std::bind_front(&RawService::RequestLendBlock, &raw_),
                 LendBlock,
                 /*quick=*/false);
    ServeUnary<v1::RunRequest>(
        queue, std::bind_front(&RawService::RequestRun, &raw_), RunUnary);
    ServeCatalog(queue, std::bind_front(&RawService::RequestGetTensor, &raw_),
                 GetTensor);
    ServeCatalog(queue, std::bind_front(&RawService::RequestListTensors, &raw_),
                 ListTensors);
    ServeCatalog(queue, std::bind_front(&RawService::RequestDropTensor, &raw_),
                 DropTensor, /*quick=*/false);
    ServeCatalog(queue, std::bind_front(&RawService::RequestListDevices, &raw_),
                 ListDevices);
    ServeCatalog(queue,
                 std::bind_front(&RawService::RequestDescribeServer, &raw_),
                 DescribeServer);
  }

  bool busy() const override { return threads_.busy(); }

  void Join() override { calls_.AwaitZero(); }

 private:
  // Each coroutine below waits for one call, starts its own successor, and then
  // serves the call.

  Detached ServeRunStream(Queue& queue) {
    Call<RawStream> call(calls_);
    raw_.RequestRunStream(&call.context, &call.responder, &queue, &queue,
                          call.operation.Start());
    if (const bool accepted = co_await call.operation.Wait(); !accepted)
      co_return;
    ServeRunStream(queue);

    const absl::Status status =
        co_await RunStream(ScopeOf(call.end), call.responder);
    call.responder.Finish(wire::ToGrpc(status), call.operation.Start());
    co_await call.operation.Wait();
    co_await call.end.Wait();
  }

  Detached ServeHealthWatch(Queue& queue) {
    Call<grpc::ServerAsyncWriter<grpc::ByteBuffer>> call(calls_);
    health_.RequestWatch(&call.context, &call.request, &call.responder, &queue,
                         &queue, call.operation.Start());
    if (const bool accepted = co_await call.operation.Wait(); !accepted)
      co_return;
    ServeHealthWatch(queue);

    HealthRequest request;
    if (!wire::Decode(call.request, request).ok()) call.context.TryCancel();
    grpc::Alarm alarm;
    for (HealthResponse sent; call.end.cancellation.Check().ok();) {
      const HealthResponse::ServingStatus status =
          HealthOf(engine_, request.service());
      if (status == sent.status()) {
        alarm.Set(&queue, std::chrono::system_clock::now() + kWatchInterval,
                  call.operation.Start());
      } else {
        sent.set_status(status);
        call.responder.Write(wire::Encode(sent), call.operation.Start());
      }
      if (const bool open = co_await call.operation.Wait(); !open) break;
    }
    co_await call.end.Wait();
  }

  // Sends what `open` makes, and closes that when the call ends.
  template <typename Method, typename Response>
  Detached ServeHeldOpen(Queue& queue, Method method,
                         absl::StatusOr<Response> (*open)(Engine&),
                         void (*close)(Engine&, const Response&)) {
    Call<grpc::ServerAsyncWriter<grpc::ByteBuffer>> call(calls_);
    method(&call.context, &call.request, &call.responder, &queue, &queue,
           call.operation.Start());
    if (const bool accepted = co_await call.operation.Wait(); !accepted)
      co_return;
    ServeHeldOpen(queue, method, open, close);

    const absl::StatusOr<Response> response = open(engine_);
    if (response.ok()) {
      call.responder.Write(wire::Encode(*response), call.operation.Start());
    } else {
      call.responder.Finish(wire::ToGrpc(response.status()),
                            call.operation.Start());
    }
    co_await call.operation.Wait();
    co_await call.end.Wait();
    co_await threads_.Enter();  // Freeing gigabytes takes a while.
    if (response.ok()) close(engine_, *response);
  }

  // `handler` is a coroutine from a Request to a StatusOr of a response.
  template <typename Request, typename Method, typename Handler>
  Detached ServeUnary(Queue& queue, Method method, Handler handler) {
    Call<grpc::ServerAsyncResponseWriter<grpc::ByteBuffer>> call(calls_);
    method(&call.context, &call.request, &call.responder, &queue, &queue,
           call.operation.Start());
    if (const bool accepted = co_await call.operation.Wait(); !accepted)
      co_return;
    ServeUnary<Request>(queue, method, handler);

    Request request;
    absl::Status status = wire::Decode(call.request, request).status();
    if (status.ok()) {
      const auto response =
          co_await handler(ScopeOf(call.end), std::move(request));
      status = response.status();
      if (status.ok())
        call.responder.Finish(wire::Encode(*response), grpc::Status::OK,
                              call.operation.Start());
    }
    if (!status.ok())
      call.responder.FinishWithError(wire::ToGrpc(status),
                                     call.operation.Start());
    co_await call.operation.Wait();
    co_await call.end.Wait();
  }

  template <typename Method, typename Request, typename Response>
  void ServeCatalog(Queue& queue, Method method,
                    absl::StatusOr<Response> (*answer)(Engine&, const Request&),
                    bool quick = true) {
    // The closure lives in ServeUnary's frame, which outlives this coroutine.
    ServeUnary<Request>(
        queue, method,
        [answer, quick](CallScope scope,
                        Request request) -> Task<absl::StatusOr<Response>> {
          co_await scope.threads.Enter(quick);
          co_return answer(scope.engine, request);
        });
  }

  CallScope ScopeOf(const CallEnd& end) {
    return {engine_, threads_, end.cancellation};
  }

  Engine& engine_;
  RawService raw_;
  RawHealth health_;
  CallCount calls_;
  ThreadPool threads_;
};

}  // namespace

std::unique_ptr<Service> Service::Create(Engine& engine) {
  return std::make_unique<ServiceImpl>(engine);
}

}  // namespace gatherd
