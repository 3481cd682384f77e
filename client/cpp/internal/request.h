// Flattens expressions into a request.

#ifndef GATHERD_CLIENT_CPP_INTERNAL_REQUEST_H_
#define GATHERD_CLIENT_CPP_INTERNAL_REQUEST_H_

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/client.h"
#include "gatherd/v1/gatherd.pb.h"
#include "proto/wire/payload.h"
#include "proto/wire/pooled.h"

namespace gatherd::internal {

struct Request {
  // An empty program, which serves as a ping.
  Request() { first->mutable_request(); }

  wire::Pooled<v1::RunStreamRequest>
      first;  // The first message, less `more` and its chunk.
  wire::Payload payload;
};

// For the server at `address`. Fails if a buffer does not match its type, or as
// RefTo does.
absl::StatusOr<Request> BuildRequest(std::span<const Expr> results,
                                     std::span<const Store> stores,
                                     const std::string& address);

// Refuses another server's handle, whose name may mean a different tensor here.
absl::StatusOr<v1::TensorRef> RefTo(const RemoteTensor& handle,
                                    const std::string& address);

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_REQUEST_H_
