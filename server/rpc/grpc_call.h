#ifndef GATHERD_SERVER_RPC_GRPC_CALL_H_
#define GATHERD_SERVER_RPC_GRPC_CALL_H_

#include <chrono>
#include <optional>
#include <string>

#include "grpcpp/alarm.h"
#include "grpcpp/completion_queue.h"
#include "grpcpp/server_context.h"
#include "grpcpp/support/byte_buffer.h"
#include "server/rpc/call.h"

namespace gatherd {

using Queue = grpc::ServerCompletionQueue;

// gRPC never completes `end` for a call that was not accepted.
struct GrpcCall final : Call {
  GrpcCall(Calls& calls, Queue& queue);
  ~GrpcCall() override { Unlist(); }

  void MarkAccepted(const Tokens& tokens);

  std::string Peer() const override { return context.peer(); }
  void Cancel(const absl::Status& reason) override;
  Operation::Awaiter Sleep(std::chrono::milliseconds time) override;

  grpc::ServerContext context;
  grpc::ByteBuffer request;  // If the method takes just one message.

 private:
  Queue& queue_;
  std::optional<grpc::Alarm> alarm_;
  Operation sleep_;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_GRPC_CALL_H_
