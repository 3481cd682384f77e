// Calls to the server. They never block, and their reactor's lock guards them.

#ifndef GATHERD_CLIENT_CPP_INTERNAL_CALL_H_
#define GATHERD_CLIENT_CPP_INTERNAL_CALL_H_

#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "client/cpp/internal/medium.h"
#include "client/cpp/internal/reactor.h"
#include "proto/wire/frame.h"

namespace gatherd::internal {

// What a call needs.
struct Line {
  Reactor& reactor;
  std::unique_ptr<Carrier> carrier;  // From the reactor's medium.
  ChannelPtr channel;
};

class Call : public Reactor::Orphan, public Carrier::Listener, Reactor::Errand {
 public:
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  // The only way to be rid of one. Cancels it, and leaves it to its reactor
  // until its carrier has settled, which with a stalled server takes gRPC long.
  static void Retire(std::unique_ptr<Call> call);

  // Ends it, unless it has ended.
  void Fail(absl::Status status) final;

  void OnReceived(wire::Slices message) final;

  // An error once it has ended.
  const absl::Status& status() const { return status_; }

  const ChannelPtr& channel() const { return line_.channel; }

  bool Settle() final { return !writes_soon_ && carrier().Settle(); }

 protected:
  explicit Call(Line line) : line_(std::move(line)) {
    carrier().listener = this;
  }

  Reactor& reactor() const { return line_.reactor; }
  Carrier& carrier() const { return *line_.carrier; }

  void WriteSoon();  // Has OnWritable called, off this thread.

 private:
  // An error ends the call.
  virtual absl::Status OnMessage(wire::Slices message) = 0;
  virtual void OnEnd() = 0;

  void RunErrand() final;

  const Line line_;
  bool writes_soon_ = false;
  absl::Status status_;
};

// Sends one message and parses one, which a unary method sends only if it
// succeeds. Another kind may keep the call open.
class SingleCall final : public Call {
 public:
  // `response` must last until the waiter is finished, or the call retired.
  SingleCall(Line line, const google::protobuf::MessageLite& request,
             google::protobuf::MessageLite& response);

  Reactor::Waiter& waiter() { return waiter_; }
  bool answered() const { return response_ == nullptr; }

  // Once it is answered, makes status() show when it ends.
  void WatchForEnd() { carrier().ExpectMessage(); }

  void OnWritable() override;

 private:
  absl::Status OnMessage(wire::Slices message) override;
  void OnEnd() override { reactor().Finish(waiter_); }

  google::protobuf::MessageLite* response_;
  Reactor::Waiter waiter_;
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_CALL_H_
