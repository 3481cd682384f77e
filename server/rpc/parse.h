#ifndef GATHERD_SERVER_RPC_PARSE_H_
#define GATHERD_SERVER_RPC_PARSE_H_

#include "absl/status/statusor.h"
#include "proto/wire/frame.h"
#include "server/rpc/request_scope.h"

namespace gatherd {

struct Parsed {
  wire::Chunk chunk;
  Buffer reservation;  // Keep it for as long as the message.
};

// Whether parsing is short enough for a completion queue's thread.
inline bool CanParseQuickly(const wire::Slices& bytes) {
  return wire::SizeOf(bytes) <= 4 * wire::kChunkBytes;
}

// Parses `bytes`, after charging what the message will take to the
// memory budget. Two bytes on the wire can become a hundred.
absl::StatusOr<Parsed> Parse(wire::Slices bytes,
                             google::protobuf::Message& message,
                             const Frontend& frontend);

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_PARSE_H_
