#include "client/cpp/internal/call.h"

#include <utility>

#include "base/status.h"

namespace gatherd::internal {

void Call::Retire(std::unique_ptr<Call> call) {
  if (call == nullptr) return;
  call->Fail(absl::CancelledError());
  Reactor& reactor = call->reactor();
  reactor.Adopt(std::move(call));
}

void Call::Fail(absl::Status status) {
  if (!status_.ok()) return;
  status_ = std::move(status);
  carrier().Cancel();
  OnEnd();
}

void Call::WriteSoon() {
  if (!carrier().writing() && !std::exchange(writes_soon_, true))
    reactor().Defer(*this);
}

void Call::RunErrand() {
  writes_soon_ = false;
  if (status_.ok()) OnWritable();
}

void Call::OnReceived(wire::Slices message) {
  if (absl::Status status = OnMessage(std::move(message)); !status.ok())
    Fail(std::move(status));
}

SingleCall::SingleCall(Line line, const google::protobuf::MessageLite& request,
                       google::protobuf::MessageLite& response)
    : Call(std::move(line)), response_(&response) {
  wire::MessageWriter message(request.SerializeAsString());
  carrier().Write(message, /*last=*/true);
  carrier().ExpectMessage();
}

// It is finished only once gRPC has no tag, so that retiring it takes no
// thread.
void SingleCall::OnWritable() {
  if (answered() && !carrier().writing()) reactor().Finish(waiter_);
}

absl::Status SingleCall::OnMessage(wire::Slices message) {
  if (answered()) return absl::InternalError("the server has answered twice");
  GATHERD_RETURN_IF_ERROR(
      wire::Decode(std::move(message), *response_).status());
  response_ = nullptr;
  OnWritable();
  return absl::OkStatus();
}

}  // namespace gatherd::internal
