// Flattens expressions into a request.

#ifndef GATHERD_CLIENT_CPP_INTERNAL_REQUEST_H_
#define GATHERD_CLIENT_CPP_INTERNAL_REQUEST_H_

#include <atomic>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "client/cpp/client.h"
#include "client/cpp/internal/patience.h"
#include "gatherd/v1/gatherd.pb.h"
#include "proto/wire/payload.h"
#include "proto/wire/pooled.h"

namespace gatherd::internal {

class Session;

// Fewer bytes of inputs cross the socket as fast as a shared block.
inline constexpr int64_t kSmallestSharedPayload = 16 << 10;

struct ProgramView {
  std::span<const Expr> exprs;
  std::span<const Store> stores = {};
  std::optional<ToGpu> to = std::nullopt;
  std::span<const Write> writes = {};
  ResultStream* stream = nullptr;
};

inline ProgramView ViewOf(const Transaction& transaction) {
  return {transaction.exprs, transaction.stores, transaction.to,
          transaction.writes};
}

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
  ResultStream* stream = nullptr;  // If set, it takes the results.

  // The inputs whose handles have seen no write yet.
  struct Unwritten {
    uint32_t number;
    std::shared_ptr<std::atomic<uint64_t>> written_in;
  };
  absl::InlinedVector<Unwritten, 1> unwritten;

  // Set once its writes have their id: when, and whether it was sent again.
  std::optional<Clock::time_point> first_sent;
  bool retried = false;
};

// The expressions must outlive it. Fails if a buffer does not match its type,
// a name is not UTF-8, or as RefTo does.
absl::StatusOr<Request> BuildRequest(const ProgramView& view, Session& session);

// Tells the handles of a request what its answer says of them.
void NoteWritten(const Request& request, const v1::Written& written);

// Refuses another server's handle, whose name may mean a different tensor here.
absl::StatusOr<v1::TensorRef> RefTo(const RemoteTensor& handle,
                                    Session& session);

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_REQUEST_H_
