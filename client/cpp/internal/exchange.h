#ifndef GATHERD_CLIENT_CPP_INTERNAL_EXCHANGE_H_
#define GATHERD_CLIENT_CPP_INTERNAL_EXCHANGE_H_

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "client/cpp/internal/patience.h"
#include "client/cpp/internal/request.h"
#include "gatherd/v1/gatherd.pb.h"
#include "kernels/tensor/tensor.h"
#include "proto/wire/frame.h"
#include "proto/wire/payload.h"

namespace gatherd::internal {

// Whether the server has said how a request ended, and so is done with it.
bool WasAnswered(const absl::Status& status);

struct Answer {
  const v1::Outcome& outcome() const {
    return kept_outcome ? *kept_outcome : v1::Outcome::default_instance();
  }

  // Without buffers, if they are in a result block or a GPU slot.
  std::vector<Tensor> results;
  // Null if it is empty, as it mostly is. A message is slow to move.
  std::unique_ptr<v1::Outcome> kept_outcome;
  // GpuRoute moves the results here, and says which way they went.
  std::vector<GpuTensor> gpu_results;
  std::string route;
};

// One request and its answer: what to send, and what to make of what arrives.
// Results arrive straight in their final buffers, or go to the request's
// stream.
class Exchange {
 public:
  // The payload is sent unless the request names an input block.
  Exchange(const Request& request, const MemoryPool& pool, Patience& patience);

  // Whether it has a message that needs no answer first.
  bool has_next() const { return more_ && !asking_ && !answered_; }
  void AddNext(uint64_t id, wire::MessageWriter& batch);

  absl::Status Receive(const v1::RunStreamResponse& header,
                       const wire::Chunk& chunk);
  bool answered() const { return answered_; }

  // Whether its results take several messages.
  bool receives_bulk() const { return received_ < result_bytes_; }

  // Needs answered(). Returns the request's own status if it failed.
  absl::StatusOr<Answer> TakeAnswer();

 private:
  wire::Buffers TakeChunk();
  absl::Status Expect(const v1::RunStreamResponse& header);
  void NoteProgress();

  const Request& request_;
  const MemoryPool& pool_;
  Patience& patience_;
  wire::Payload unsent_;
  std::span<const StridedTensor* const> unconverted_;
  int64_t converted_ = 0;  // Elements of the first of those.
  int64_t bytes_sent_ = 0;
  bool started_ = false;
  bool asking_ = false;  // Whether the server has yet to say that it has room.
  bool more_ = true;

  Answer answer_;
  wire::Payload unreceived_;  // Empty if the request has a stream.
  int64_t result_bytes_ = 0;
  int64_t received_ = 0;
  bool answered_ = false;
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_EXCHANGE_H_
