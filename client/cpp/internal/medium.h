// What a reactor's calls travel by: gRPC, or the local channel. Nothing here
// blocks but Wait, and the reactor's lock guards all else.

#ifndef GATHERD_CLIENT_CPP_INTERNAL_MEDIUM_H_
#define GATHERD_CLIENT_CPP_INTERNAL_MEDIUM_H_

#include <memory>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "client/cpp/internal/patience.h"
#include "proto/wire/frame.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace gatherd::internal {

// Null on the local channel.
using ChannelPtr = std::shared_ptr<grpc::Channel>;

// Carries the messages of one call.
class Carrier {
 public:
  // It hears only from Medium::Dispatch, and nothing after a Cancel.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void OnWritable() = 0;
    virtual void OnReceived(wire::Slices message) = 0;
    virtual void Fail(absl::Status status) = 0;
  };

  virtual ~Carrier() = default;

  // Empties `message`. If it is then writing(), OnWritable follows.
  virtual void Write(wire::MessageWriter& message, bool last) = 0;
  virtual bool writing() const = 0;
  virtual bool can_write() const = 0;

  // OnReceived or Fail follows.
  virtual void ExpectMessage() = 0;

  // After a Cancel, Settle says whether it may be destroyed yet.
  virtual void Cancel() = 0;
  virtual bool Settle() = 0;

  Listener* listener = nullptr;
};

class Medium {
 public:
  virtual ~Medium() = default;

  // `method` is one of TensorService's, or a whole path.
  virtual absl::StatusOr<std::unique_ptr<Carrier>> Open(
      absl::string_view method, const ChannelPtr& channel) = 0;

  // One thread at a time calls these three in turn. Wait returns false if
  // nothing has happened by `until`.
  virtual void PrepareToWait() = 0;
  virtual bool Wait(Clock::time_point until, bool may_spin) = 0;
  virtual void Dispatch() = 0;

  // Ends that wait.
  virtual void Interrupt() = 0;

  // How many calls had better leave in one write.
  virtual size_t good_batch() const = 0;
};

// A longer call could use this core itself, if the server is on this host.
inline constexpr std::chrono::microseconds kSpinTime{100};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_MEDIUM_H_
