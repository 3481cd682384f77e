#ifndef GATHERD_SERVER_RPC_MESSAGE_STREAM_H_
#define GATHERD_SERVER_RPC_MESSAGE_STREAM_H_

#include "base/operation.h"
#include "proto/wire/frame.h"

namespace gatherd {

// The messages of a call, whichever way they travel. These use the call's
// `read` and `write`.
class MessageStream {
 public:
  virtual ~MessageStream() = default;

  // If that yields true, TakeMessage gives what came.
  virtual Operation::Awaiter Read() = 0;
  virtual wire::Slices TakeMessage() = 0;

  // Starts to write `message`, and empties it.
  virtual void Write(wire::MessageWriter& message) = 0;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_MESSAGE_STREAM_H_
