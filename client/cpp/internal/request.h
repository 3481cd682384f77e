// Flattens expressions into a request.

#ifndef GATHERD_CLIENT_CPP_INTERNAL_REQUEST_H_
#define GATHERD_CLIENT_CPP_INTERNAL_REQUEST_H_

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/client.h"
#include "gatherd/v1/gatherd.pb.h"
#include "proto/wire/payload.h"
#include "proto/wire/pooled.h"

namespace gatherd::internal {

class Session;

struct Request {
  // An empty program, which serves as a ping.
  Request() { first->mutable_request(); }

  // The first message, less its chunk. Sending it sets its other fields.
  wire::Pooled<v1::RunStreamRequest> first;
  std::string encoded;  // If it is small, this may hold `first` as it stands.
  wire::Payload payload;
  std::vector<const StridedTensor*> strided;  // Their bytes follow the payload.
  int64_t input_bytes = 0;                    // Of both.

  // If they go through the host, they join the end of the payload.
  struct GpuInput {
    int number;
    const GpuTensor* tensor;
  };
  std::vector<GpuInput> on_gpu;
  std::optional<ToGpu> to;
  bool stores_gpu_input = false;  // As it is, with no step between.
  bool is_small = false;  // Whether it is known to have no use for an arena.
  // The first device other than the CPU that it computes on.
  std::string accelerator;
};

// The expressions must outlive it. Fails if a buffer does not match its type,
// a name is not UTF-8, or as RefTo does.
absl::StatusOr<Request> BuildRequest(std::span<const Expr> results,
                                     std::span<const Store> stores,
                                     Session& session);

// Refuses another server's handle, whose name may mean a different tensor here.
absl::StatusOr<v1::TensorRef> RefTo(const RemoteTensor& handle,
                                    Session& session);

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_REQUEST_H_
