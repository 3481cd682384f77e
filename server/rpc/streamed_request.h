// One request of RunStream or RunMany.

#ifndef GATHERD_SERVER_RPC_STREAMED_REQUEST_H_
#define GATHERD_SERVER_RPC_STREAMED_REQUEST_H_

#include <cstdint>

#include "absl/status/status.h"
#include "gatherd/v1/gatherd.pb.h"
#include "proto/wire/frame.h"
#include "proto/wire/payload.h"
#include "server/rpc/service.h"

namespace gatherd {

// How the messages of one request travel, after its first.
class Conversation {
 public:
  virtual ~Conversation() = default;

  // What the transport may hold for it while nothing is received.
  virtual int64_t BytesBuffered() const = 0;

  // Fills the payload from the messages that follow the first, up to the last.
  virtual Task<absl::Status> ReceiveRest(wire::Payload& payload) = 0;

  // Awaited before a large result is computed for sending.
  virtual Task<absl::Status> AwaitTurnForBulk() = 0;

  // Does not wait for the message to leave, so that computing overlaps with
  // sending. Yields false if the client has gone.
  virtual Task<bool> Write(v1::RunStreamResponse& response, Buffer chunk) = 0;
};

// Fails if the payload has no room for it.
absl::Status AddChunk(const wire::Chunk& chunk, wire::Payload& payload);

// The error for an upload whose stream has ended.
Task<absl::Status> WhyCutShort(Call& call);

// The last message of an answer, which goes once the job's memory is free.
struct LastMessage {
  v1::RunStreamResponse header;
  Buffer chunk;
};

// Runs the request whose `first` message has come, and writes its answer but
// for the `last` message.
Task<absl::Status> ServeRequest(RequestScope& scope, Conversation& conversation,
                                const v1::RunStreamRequest& first,
                                wire::Chunk first_chunk, LastMessage& last);

// Counts and logs a request that was `served` so, and completes `last` for it.
void Conclude(const RequestScope& scope, const absl::Status& served,
              LastMessage& last);

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_STREAMED_REQUEST_H_
