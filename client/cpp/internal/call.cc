#include "client/cpp/internal/call.h"

#include <chrono>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "grpcpp/channel.h"
#include "proto/wire/convert.h"

namespace gatherd::internal {
namespace {

// Whether a call was cut off, rather than refused. The server gives each of its
// refusals an id. gRPC uses the first three codes for a connection that fails,
// and the server the last for a client that stalls.
bool BrokeOff(const absl::Status& status) {
  return RequestIdOf(status).empty() &&
         (absl::IsUnavailable(status) || absl::IsCancelled(status) ||
          absl::IsUnknown(status) || absl::IsDeadlineExceeded(status));
}

}  // namespace

Call::Call(Line line, absl::string_view method) : line_(std::move(line)) {
  // The headers then leave with the first message, and starting needs no tag.
  context_.set_initial_metadata_corked(true);
  if (const std::string& token = line_.endpoint.authorization(); !token.empty())
    context_.AddMetadata("authorization", token);
  const std::string path = absl::StrCat(
      method.front() == '/' ? "" : "/gatherd.v1.TensorService/", method);
  call_ = grpc::GenericStub(line_.channel)
              .PrepareCall(&context_, path, &reactor().queue());
  call_->StartCall(nullptr);
}

void Call::Retire(std::unique_ptr<Call> call) {
  if (call == nullptr) return;
  call->Fail(absl::CancelledError());
  Reactor& reactor = call->reactor();
  reactor.Adopt(std::move(call));
}

void Call::Fail(absl::Status status) {
  if (!status_.ok()) return;
  status_ = std::move(status);
  finishing_ = true;
  // Otherwise the context's destructor does so.
  if (write_.pending || read_.pending || finish_.pending) context_.TryCancel();
  OnEnd();
}

bool Call::Settle() {
  if (write_.pending || soon_.pending || read_.pending || finish_.pending)
    return false;
  // gRPC 1.51 never closes the socket of a channel that goes in mid-handshake.
  if (channel()->GetState(/*try_to_connect=*/false) != GRPC_CHANNEL_CONNECTING)
    return true;
  channel()->NotifyOnStateChange(
      GRPC_CHANNEL_CONNECTING,
      std::chrono::system_clock::now() + std::chrono::seconds(1),
      &reactor().queue(), finish_.Start());
  return false;
}

void Call::Write(const grpc::ByteBuffer& message, bool last) {
  grpc::WriteOptions options;
  if (last) options.set_last_message();
  call_->Write(message, options, write_.Start());
}

void Call::ExpectMessage() {
  if (!read_.pending && !finishing_) call_->Read(&received_, read_.Start());
}

void Call::WriteSoon() {
  if (!soon_.pending && !write_.pending) reactor().Defer(*soon_.Start());
}

void Call::Operation::Complete(bool ok) {
  pending = false;
  if (call.status_.ok()) (call.*on_done)(ok);
}

void Call::OnWrite(bool ok) {
  if (!ok) {
    ExpectMessage();  // That fails too, and fetches the status.
    write_failed_ = true;
  }
  OnWritable();
}

void Call::OnRead(bool ok) {
  if (!ok) {
    finishing_ = true;
    call_->Finish(&grpc_status_, finish_.Start());
  } else if (absl::Status status = OnMessage(wire::TakeSlices(received_));
             !status.ok()) {
    Fail(std::move(status));
  }
}

void Call::OnFinish(bool /*ok*/) {
  const auto& trailers = context_.GetServerTrailingMetadata();
  const auto trailer = [&](const char* name) {
    const auto found = trailers.find(name);
    if (found == trailers.end()) return std::string();
    return std::string(found->second.begin(), found->second.end());
  };
  absl::Status status =
      WithRequestId(WithReason(wire::ReadReason(trailer(wire::kReasonTrailer)),
                               wire::FromGrpc(grpc_status_)),
                    trailer(wire::kRequestIdTrailer));
  status.Update(absl::UnavailableError("the server ended the call"));
  if (BrokeOff(status)) {
    status = line_.endpoint.NoAnswer(
        status.message(), channel()->GetState(/*try_to_connect=*/false) ==
                              GRPC_CHANNEL_TRANSIENT_FAILURE);
  }
  Fail(std::move(status));
}

SingleCall::SingleCall(Line line, absl::string_view method,
                       const google::protobuf::MessageLite& request,
                       google::protobuf::MessageLite& response)
    : Call(std::move(line), method), response_(&response) {
  Write(wire::Encode(request), /*last=*/true);
  ExpectMessage();
}

// It is finished only once gRPC has no tag, so that retiring it takes no
// thread.
void SingleCall::OnWritable() {
  if (answered() && !writing()) reactor().Finish(waiter_);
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
