// The handlers of Run and RunStream, which feed a Job from gRPC.

#ifndef GATHERD_SERVER_RPC_RUN_H_
#define GATHERD_SERVER_RPC_RUN_H_

#include "absl/status/status.h"
#include "gatherd/v1/gatherd.pb.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/async_stream.h"
#include "grpcpp/support/byte_buffer.h"
#include "server/engine/engine.h"
#include "server/rpc/coroutine.h"
#include "server/rpc/thread_pool.h"

namespace gatherd {

// The largest message that the server accepts, and the most that Run returns.
inline constexpr int kMaxMessageBytes = 16 << 20;

// What a handler works with. All of it outlives the call.
struct CallScope {
  Engine& engine;
  ThreadPool& threads;
  const Cancellation& cancellation;
};

using RawStream =
    grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

Task<absl::StatusOr<v1::RunResponse>> RunUnary(CallScope scope,
                                               v1::RunRequest request);

// Serves requests until the client stops. Returns the status to finish with.
Task<absl::Status> RunStream(CallScope scope, RawStream& stream);

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_RUN_H_
