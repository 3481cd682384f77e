// The two kinds of conversation that the protocol has.

#ifndef GATHERD_CLIENT_CPP_INTERNAL_EXCHANGES_H_
#define GATHERD_CLIENT_CPP_INTERNAL_EXCHANGES_H_

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/cpp/internal/patience.h"
#include "client/cpp/internal/request.h"
#include "client/cpp/internal/stream.h"
#include "gatherd/v1/gatherd.pb.h"
#include "kernels/tensor/tensor.h"
#include "proto/wire/payload.h"

namespace gatherd::internal {

// Sends one message and parses one.
class SingleExchange final : public Exchange {
 public:
  SingleExchange(const google::protobuf::MessageLite& request,
                 google::protobuf::MessageLite& response);

  std::optional<grpc::ByteBuffer> Next() override;
  bool all_sent() const override { return !request_; }
  absl::Status Receive(const grpc::ByteBuffer& message) override;
  bool answered() const override { return answered_; }

 private:
  std::optional<grpc::ByteBuffer> request_;
  google::protobuf::MessageLite& response_;
  bool answered_ = false;
};

struct Answer {
  // Without buffers, if they are in a result block or a GPU slot.
  std::vector<Tensor> results;
  v1::Outcome outcome;
  // GpuRoute moves the results here, and says which way they went.
  std::vector<GpuTensor> gpu_results;
  std::string route;
};

// One request of RunStream. Results arrive straight in their final buffers.
class RunExchange final : public Exchange {
 public:
  // The payload is sent unless the request names an input block.
  RunExchange(const Request& request, const MemoryPool& pool,
              Patience& patience);

  std::optional<grpc::ByteBuffer> Next() override;
  bool all_sent() const override { return !more_; }
  absl::Status Receive(const grpc::ByteBuffer& message) override;
  bool answered() const override { return answered_; }

  // Needs answered(). Returns the request's own status if it failed.
  absl::StatusOr<Answer> TakeAnswer();

 private:
  std::vector<Buffer> TakeChunk();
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
  wire::Payload unreceived_;
  bool answered_ = false;
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_EXCHANGES_H_
