// gRPC calls. They never block, and their reactor's lock guards them.

#ifndef GATHERD_CLIENT_CPP_INTERNAL_CALL_H_
#define GATHERD_CLIENT_CPP_INTERNAL_CALL_H_

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "client/cpp/internal/endpoint.h"
#include "client/cpp/internal/reactor.h"
#include "grpcpp/client_context.h"
#include "grpcpp/generic/generic_stub.h"
#include "grpcpp/support/byte_buffer.h"
#include "proto/wire/frame.h"

namespace gatherd::internal {

// What a call needs. The references must last until it is retired.
struct Line {
  Reactor& reactor;
  const Endpoint& endpoint;
  std::shared_ptr<grpc::Channel> channel;
};

class Call : public Reactor::Orphan {
 public:
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  // The only way to be rid of one. Cancels it, and leaves it to its reactor
  // until gRPC has returned its tags, which with a stalled server takes long.
  static void Retire(std::unique_ptr<Call> call);

  // Ends it, unless it has ended.
  void Fail(absl::Status status);

  // An error once it has ended.
  const absl::Status& status() const { return status_; }

  const std::shared_ptr<grpc::Channel>& channel() const {
    return line_.channel;
  }

  bool Settle() override;

 protected:
  // `method` is one of TensorService's, or a whole path.
  Call(Line line, absl::string_view method);

  Reactor& reactor() const { return line_.reactor; }

  bool writing() const { return write_.pending; }
  bool can_write() const { return !writing() && !write_failed_ && !finishing_; }
  void Write(const grpc::ByteBuffer& message, bool last);
  void ExpectMessage();
  void WriteSoon();  // Has OnWritable called, off this thread.

 private:
  virtual void OnWritable() = 0;
  // An error ends the call.
  virtual absl::Status OnMessage(wire::Slices message) = 0;
  virtual void OnEnd() = 0;

  struct Operation final : Reactor::Tag {
    Operation(Call& call, void (Call::*on_done)(bool ok))
        : call(call), on_done(on_done) {}

    Reactor::Tag* Start() {
      pending = true;
      return this;
    }
    void Complete(bool ok) override;

    Call& call;
    void (Call::*on_done)(bool ok);
    bool pending = false;
  };

  void OnWrite(bool ok);
  void OnRead(bool ok);
  void OnFinish(bool ok);

  const Line line_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
  Operation write_{*this, &Call::OnWrite};
  Operation soon_{*this, &Call::OnWrite};
  Operation read_{*this, &Call::OnRead};
  Operation finish_{*this, &Call::OnFinish};
  grpc::ByteBuffer received_;
  grpc::Status grpc_status_;
  bool write_failed_ = false;
  bool finishing_ = false;
  absl::Status status_;
};

// Sends one message and parses one, which a unary method sends only if it
// succeeds. Another kind may keep the call open.
class SingleCall final : public Call {
 public:
  // `response` must last until the waiter is finished, or the call retired.
  SingleCall(Line line, absl::string_view method,
             const google::protobuf::MessageLite& request,
             google::protobuf::MessageLite& response);

  Reactor::Waiter& waiter() { return waiter_; }
  bool answered() const { return response_ == nullptr; }

  // Once it is answered, makes status() show when it ends.
  void WatchForEnd() { ExpectMessage(); }

 private:
  void OnWritable() override;
  absl::Status OnMessage(wire::Slices message) override;
  void OnEnd() override { reactor().Finish(waiter_); }

  google::protobuf::MessageLite* response_;
  Reactor::Waiter waiter_;
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_CALL_H_
