#include "server/rpc/grpc_call.h"

#include "absl/hash/hash.h"
#include "grpc/grpc.h"

namespace gatherd {

GrpcCall::GrpcCall(Calls& calls, Queue& queue) : Call(calls), queue_(queue) {
  context.AsyncNotifyWhenDone(end.Start());
}

void GrpcCall::MarkAccepted(const Tokens& tokens) {
  const std::string peer = Peer();
  on_unix_socket = peer.starts_with("unix");
  // The peers of a Unix socket have no names.
  client = on_unix_socket ? absl::HashOf(this) : absl::HashOf(peer);
  deadline = context.deadline();
  const auto& headers = context.client_metadata();
  const auto found = headers.find("authorization");
  const grpc::string_ref value = found == headers.end() ? "" : found->second;
  Present({value.data(), value.size()}, tokens);
}

// TryCancel would not tell the client why.
void GrpcCall::Cancel(const absl::Status& reason) {
  grpc_call_cancel_with_status(context.c_call(),
                               static_cast<grpc_status_code>(reason.code()),
                               std::string(reason.message()).c_str(), nullptr);
}

Operation::Awaiter GrpcCall::Sleep(std::chrono::milliseconds time) {
  alarm_.emplace().Set(&queue_, std::chrono::system_clock::now() + time,
                       sleep_.Start());
  return sleep_.Wait();
}

}  // namespace gatherd
