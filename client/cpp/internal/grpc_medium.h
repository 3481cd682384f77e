#ifndef GATHERD_CLIENT_CPP_INTERNAL_GRPC_MEDIUM_H_
#define GATHERD_CLIENT_CPP_INTERNAL_GRPC_MEDIUM_H_

#include <memory>

#include "client/cpp/internal/endpoint.h"
#include "client/cpp/internal/medium.h"
#include "grpcpp/client_context.h"
#include "grpcpp/generic/generic_stub.h"

namespace gatherd::internal {

// `endpoint` must last until its calls are cancelled.
std::unique_ptr<Medium> NewGrpcMedium(const Endpoint& endpoint);

// Starts a call, which needs no tag: the headers leave with the first message.
std::unique_ptr<grpc::GenericClientAsyncReaderWriter> StartGrpcCall(
    const ChannelPtr& channel, absl::string_view method,
    const std::string& authorization, grpc::ClientContext& context,
    grpc::CompletionQueue& queue);

// The error for a call that gRPC has `finished` so, even if that is OK.
absl::Status WhyEnded(const grpc::Status& finished,
                      const grpc::ClientContext& context,
                      const Endpoint& endpoint, grpc::Channel& channel);

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_GRPC_MEDIUM_H_
