#ifndef GATHERD_SERVER_RPC_PARSE_H_
#define GATHERD_SERVER_RPC_PARSE_H_

#include "absl/status/statusor.h"
#include "grpcpp/support/byte_buffer.h"
#include "proto/wire/frame.h"
#include "server/rpc/request_scope.h"

namespace gatherd {

struct Parsed {
  wire::Chunk chunk;
  Buffer reservation;  // Keep it for as long as the message.
};

// Whether parsing is short enough for a completion queue's thread.
inline bool CanParseQuickly(const grpc::ByteBuffer& bytes) {
  return bytes.Length() <= 4 * wire::kChunkBytes;
}

// Parses and clears `bytes`, after charging what the message will take to the
// memory budget. Two bytes on the wire can become a hundred.
absl::StatusOr<Parsed> Parse(grpc::ByteBuffer& bytes,
                             google::protobuf::Message& message,
                             const Frontend& frontend);

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_PARSE_H_
