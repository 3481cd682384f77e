// gatherd.v1.TensorService, over gRPC and over the local channel.

#ifndef GATHERD_SERVER_RPC_TENSOR_SERVICE_H_
#define GATHERD_SERVER_RPC_TENSOR_SERVICE_H_

#include <memory>

#include "absl/strings/string_view.h"
#include "server/rpc/message_stream.h"
#include "server/rpc/service.h"

namespace gatherd {

std::unique_ptr<Service> NewTensorService();

// Serves a call that gRPC does not know of, and yields its final status.
Task<absl::Status> ServeTensorMethod(absl::string_view method,
                                     Frontend& frontend, Call& call,
                                     MessageStream& stream);

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_TENSOR_SERVICE_H_
