#include "client/cpp/internal/grpc_medium.h"

#include <chrono>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "grpcpp/alarm.h"
#include "grpcpp/channel.h"
#include "proto/wire/convert.h"
#include "proto/wire/poll.h"

namespace gatherd::internal {
namespace {

// What the queue's tags point to.
struct QueueTag {
  virtual ~QueueTag() = default;
  virtual void Complete(bool /*ok*/) { pending = false; }

  QueueTag* Start() {
    pending = true;
    return this;
  }

  bool pending = false;
};

class GrpcCarrier final : public Carrier {
 public:
  GrpcCarrier(const Endpoint& endpoint, ChannelPtr channel,
              absl::string_view method, grpc::CompletionQueue& queue)
      : endpoint_(endpoint),
        channel_(std::move(channel)),
        queue_(queue),
        call_(StartGrpcCall(channel_, method, endpoint.authorization(),
                            context_, queue)) {}

  void Write(wire::MessageWriter& message, bool last) override {
    grpc::WriteOptions options;
    if (last) options.set_last_message();
    call_->Write(message.Finish(), options, write_.Start());
  }
  bool writing() const override { return write_.pending; }
  bool can_write() const override {
    return !writing() && !write_failed_ && !finishing_;
  }

  void ExpectMessage() override {
    if (!read_.pending && !finishing_) call_->Read(&received_, read_.Start());
  }

  void Cancel() override {
    cancelled_ = finishing_ = true;
    if (HasTags()) context_.TryCancel();  // Or else its destructor does so.
  }

  bool Settle() override {
    if (HasTags()) return false;
    // gRPC 1.51 never closes the socket of a channel that goes in
    // mid-handshake.
    if (channel_->GetState(/*try_to_connect=*/false) != GRPC_CHANNEL_CONNECTING)
      return true;
    channel_->NotifyOnStateChange(
        GRPC_CHANNEL_CONNECTING,
        std::chrono::system_clock::now() + std::chrono::seconds(1), &queue_,
        finish_.Start());
    return false;
  }

 private:
  struct Step final : QueueTag {
    Step(GrpcCarrier& carrier, void (GrpcCarrier::*on_done)(bool ok))
        : carrier(carrier), on_done(on_done) {}

    void Complete(bool ok) override {
      pending = false;
      if (!carrier.cancelled_) (carrier.*on_done)(ok);
    }

    GrpcCarrier& carrier;
    void (GrpcCarrier::*on_done)(bool ok);
  };

  bool HasTags() const {
    return write_.pending || read_.pending || finish_.pending;
  }

  void OnWrite(bool ok) {
    if (!ok) {
      ExpectMessage();  // That fails too, and fetches the status.
      write_failed_ = true;
    }
    listener->OnWritable();
  }

  void OnRead(bool ok) {
    if (ok) {
      listener->OnReceived(wire::TakeSlices(received_));
      return;
    }
    finishing_ = true;
    call_->Finish(&finished_, finish_.Start());
  }

  void OnFinish(bool /*ok*/) {
    listener->Fail(WhyEnded(finished_, context_, endpoint_, *channel_));
  }

  const Endpoint& endpoint_;
  const ChannelPtr channel_;
  grpc::CompletionQueue& queue_;
  grpc::ClientContext context_;
  const std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
  Step write_{*this, &GrpcCarrier::OnWrite};
  Step read_{*this, &GrpcCarrier::OnRead};
  Step finish_{*this, &GrpcCarrier::OnFinish};
  grpc::ByteBuffer received_;
  grpc::Status finished_;
  bool write_failed_ = false;
  bool finishing_ = false;
  bool cancelled_ = false;
};

class GrpcMedium final : public Medium {
 public:
  explicit GrpcMedium(const Endpoint& endpoint) : endpoint_(endpoint) {}

  ~GrpcMedium() override {
    queue_.Shutdown();
    while (queue_.Next(&tag_, &ok_)) {  // gRPC asks that it be seen to end.
    }
  }

  absl::StatusOr<std::unique_ptr<Carrier>> Open(
      absl::string_view method, const ChannelPtr& channel) override {
    return std::make_unique<GrpcCarrier>(endpoint_, channel, method, queue_);
  }

  void PrepareToWait() override {}

  bool Wait(Clock::time_point until, bool may_spin) override {
    return found_ = poller_.Next(
               &tag_, &ok_, may_spin,
               std::chrono::system_clock::now() + (until - Clock::now()));
  }

  void Dispatch() override {
    if (found_) static_cast<QueueTag*>(tag_)->Complete(ok_);
  }

  void Interrupt() override {
    if (kick_.pending) return;
    alarm_.emplace().Set(&queue_, gpr_inf_past(GPR_CLOCK_MONOTONIC),
                         kick_.Start());
  }

  size_t good_batch() const override { return 32; }

 private:
  const Endpoint& endpoint_;
  grpc::CompletionQueue queue_;
  wire::Poller poller_{queue_, kSpinTime};
  QueueTag kick_;
  std::optional<grpc::Alarm> alarm_;
  void* tag_ = nullptr;
  bool ok_ = false;
  bool found_ = false;
};

}  // namespace

std::unique_ptr<Medium> NewGrpcMedium(const Endpoint& endpoint) {
  return std::make_unique<GrpcMedium>(endpoint);
}

std::unique_ptr<grpc::GenericClientAsyncReaderWriter> StartGrpcCall(
    const ChannelPtr& channel, absl::string_view method,
    const std::string& authorization, grpc::ClientContext& context,
    grpc::CompletionQueue& queue) {
  context.set_initial_metadata_corked(true);
  if (!authorization.empty())
    context.AddMetadata("authorization", authorization);
  const std::string path = absl::StrCat(
      method.front() == '/' ? "" : "/gatherd.v1.TensorService/", method);
  auto call = grpc::GenericStub(channel).PrepareCall(&context, path, &queue);
  call->StartCall(nullptr);
  return call;
}

absl::Status WhyEnded(const grpc::Status& finished,
                      const grpc::ClientContext& context,
                      const Endpoint& endpoint, grpc::Channel& channel) {
  const auto& trailers = context.GetServerTrailingMetadata();
  const auto trailer = [&](const char* name) {
    const auto found = trailers.find(name);
    if (found == trailers.end()) return std::string();
    return std::string(found->second.begin(), found->second.end());
  };
  return endpoint.WhyEnded(
      WithRequestId(WithReason(wire::ReadReason(trailer(wire::kReasonTrailer)),
                               wire::FromGrpc(finished)),
                    trailer(wire::kRequestIdTrailer)),
      channel.GetState(/*try_to_connect=*/false) ==
          GRPC_CHANNEL_TRANSIENT_FAILURE);
}

}  // namespace gatherd::internal
