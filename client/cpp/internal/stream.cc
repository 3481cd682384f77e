#include "client/cpp/internal/stream.h"

#include <utility>

#include "proto/wire/convert.h"

namespace gatherd::internal {

Stream::Stream(grpc::GenericStub& stub, grpc::CompletionQueue& queue,
               const std::string& method, const std::string& authorization,
               Requests requests)
    : requests_(requests) {
  // The headers then leave with the first message, and starting needs no tag.
  context_.set_initial_metadata_corked(true);
  if (!authorization.empty())
    context_.AddMetadata("authorization", authorization);
  const std::string path =
      method.starts_with('/') ? method : "/gatherd.v1.TensorService/" + method;
  call_ = stub.PrepareCall(&context_, path, &queue);
  call_->StartCall(nullptr);
}

void Stream::Begin(Exchange& exchange) {
  exchange_ = &exchange;
  WriteNext(/*ok=*/true);
  call_->Read(&received_, read_.Start());
}

void Stream::Cancel(absl::Status reason) {
  exchange_ = nullptr;
  status_.Update(std::move(reason));
  context_.TryCancel();
  if (!read_.pending) Finish();
}

void Stream::Dispatch(void* tag, bool ok) {
  auto& done = *static_cast<Tag*>(tag);
  done.pending = false;
  (done.stream->*done.on_done)(ok);
}

// A failed write needs no handling: the read fails too, and fetches the status.
void Stream::WriteNext(bool ok) {
  if (!ok || ended_ || exchange_ == nullptr) return;
  const std::optional<grpc::ByteBuffer> message = exchange_->Next();
  if (!message) return;
  grpc::WriteOptions options;
  if (requests_ == Requests::kOne && exchange_->all_sent())
    options.set_last_message();
  call_->Write(*message, options, write_.Start());
}

void Stream::OnRead(bool ok) {
  if (!ok || exchange_ == nullptr) {
    Finish();
    return;
  }
  absl::Status status = exchange_->Receive(received_);
  received_.Clear();
  if (!status.ok()) {
    Cancel(std::move(status));
    return;
  }
  if (!write_.pending && !exchange_->all_sent()) WriteNext(/*ok=*/true);
  if (!exchange_->answered()) call_->Read(&received_, read_.Start());
}

void Stream::Finish() {
  if (!std::exchange(ended_, true))
    call_->Finish(&grpc_status_, finish_.Start());
}

void Stream::OnFinish(bool /*ok*/) {
  const auto& trailers = context_.GetServerTrailingMetadata();
  const auto trailer = [&](const char* name) {
    const auto found = trailers.find(name);
    if (found == trailers.end()) return std::string();
    return std::string(found->second.begin(), found->second.end());
  };
  status_.Update(
      WithRequestId(WithReason(wire::ReadReason(trailer(wire::kReasonTrailer)),
                               wire::FromGrpc(grpc_status_)),
                    trailer(wire::kRequestIdTrailer)));
}

}  // namespace gatherd::internal
