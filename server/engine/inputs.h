#ifndef GATHERD_SERVER_ENGINE_INPUTS_H_
#define GATHERD_SERVER_ENGINE_INPUTS_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gatherd/v1/gatherd.pb.h"
#include "proto/wire/payload.h"
#include "server/engine/engine.h"
#include "server/engine/graph.h"
#include "server/engine/value.h"

namespace gatherd {

// The size of the inputs that are not resident. Invalid ones count as empty.
int64_t SentBytes(const v1::RunRequest& request);

// Gathers a request's inputs from wherever they are: the message, the stream,
// the client's shared memory or the store.
class Inputs {
 public:
  Inputs(Engine& engine, const v1::RunRequest& request)
      : engine_(engine), request_(request) {}

  // Checks the inputs, takes a snapshot of the resident ones, and makes room
  // for the streamed ones unless they lie in `block`, which must outlive the
  // values.
  absl::Status Open(const Arena::Block* block);

  // Takes the next bytes of the streamed inputs.
  absl::Status Receive(std::span<const std::byte> bytes);

  // Returns them all, once they have arrived.
  absl::StatusOr<std::vector<Value>> Finish(std::span<const Uses> uses,
                                            const Cancellation& cancellation);

  // Whether Finish copies all inputs out of the block, to which the client can
  // still write. Data that is only moved back to it may stay, and so may
  // indices, which the planner copies as it checks them.
  bool leave_block() const;

  // The first accelerator that the request involves, or else the CPU.
  const Device& device() const { return *device_; }

  // Until Finish.
  const std::vector<Value>& values() const { return values_; }

 private:
  void FindDevice(std::span<const ResidentPtr> residents);
  absl::StatusOr<Tensor> OpenInline(const v1::Tensor& message);
  absl::StatusOr<Tensor> OpenStreamed(const v1::TensorType& message);
  absl::Status CopyOutOfBlock(std::span<const Uses> uses,
                              const Cancellation& cancellation);

  Engine& engine_;
  const v1::RunRequest& request_;
  // Inputs arrive where it can read them without a copy.
  const Device* device_ = &engine_.devices.cpu();
  std::vector<Value> values_;
  wire::Payload streamed_;
  const Arena::Block* block_ = nullptr;
  int64_t block_offset_ = 0;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_INPUTS_H_
