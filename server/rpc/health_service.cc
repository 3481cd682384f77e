#include <functional>
#include <memory>

#include "grpc/health/v1/health.grpc.pb.h"
#include "server/rpc/health.h"
#include "server/rpc/service.h"

namespace gatherd {
namespace {

using Health = grpc::health::v1::Health;
using RawHealth = WithMethods<Health::Service, Health::WithRawMethod_Check,
                              Health::WithRawMethod_Watch>;

// Probes carry no token, so neither method asks for one.

absl::StatusOr<HealthRequest> ReadRequest(GrpcCall& call) {
  constexpr int64_t kMaxBytes = 4096;
  GATHERD_RETURN_IF_ERROR(
      CheckLimit("bytes in the message", call.request.Length(), kMaxBytes));
  HealthRequest request;
  GATHERD_RETURN_IF_ERROR(
      wire::Decode(wire::TakeSlices(call.request), request).status());
  return request;
}

Task<absl::Status> Check(Frontend& frontend, GrpcCall& call,
                         UnaryResponder& responder) {
  const absl::StatusOr<HealthRequest> request = ReadRequest(call);
  if (!request.ok()) co_return request.status();
  const Answer answer = Encode(CheckHealth(frontend, *request));
  if (answer.ok())
    responder.Finish(*answer, grpc::Status::OK, call.write.Start());
  co_return answer.status();
}

Task<absl::Status> Watch(Frontend& frontend, GrpcCall& call, Writer& writer) {
  const absl::StatusOr<HealthRequest> request = ReadRequest(call);
  if (!request.ok()) co_return request.status();
  call.CountAsAnonymous();
  GATHERD_CO_RETURN_IF_ERROR(call.CheckPlace(frontend.options.max_streams));
  Broadcast& changes = frontend.engine.devices.health_changes();
  for (HealthResponse sent;;) {
    const int64_t seen = changes.changes();
    const HealthResponse::ServingStatus now =
        HealthOf(frontend, request->service());
    if (now != sent.status()) {
      sent.set_status(now);
      writer.Write(wire::Encode(sent), call.write.Start());
      co_await call.write.Wait();
    }
    GATHERD_CO_RETURN_IF_ERROR(co_await changes.AwaitChange(seen, call.stop));
  }
}

class HealthService final : public Service {
 public:
  grpc::Service& grpc_service() override { return raw_; }

  void Accept(Frontend& frontend, Queue& queue) override {
    ServeCalls<UnaryResponder>(frontend, queue,
                               std::bind_front(&RawHealth::RequestCheck, &raw_),
                               Check);
    ServeCalls<Writer>(frontend, queue,
                       std::bind_front(&RawHealth::RequestWatch, &raw_), Watch);
  }

 private:
  RawHealth raw_;
};

}  // namespace

std::unique_ptr<Service> NewHealthService() {
  return std::make_unique<HealthService>();
}

}  // namespace gatherd
