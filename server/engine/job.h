#ifndef GATHERD_SERVER_ENGINE_JOB_H_
#define GATHERD_SERVER_ENGINE_JOB_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gatherd/v1/gatherd.pb.h"
#include "server/engine/engine.h"
#include "server/engine/graph.h"
#include "server/engine/inputs.h"
#include "server/engine/value.h"

namespace gatherd {

// One RunRequest on its way through the server:
//
//   Check, TryAdmit, Open, Receive..., Prepare, TryWriteShared, Read..., Commit
//
// Only Commit changes anything outside the job, so after an error or a
// cancellation, destroying it undoes all. Not thread-safe, but it may move
// between threads. Its arguments must outlive it.
class Job {
 public:
  Job(Engine& engine, const v1::RunRequest& request,
      const Cancellation& cancellation)
      : engine_(engine), request_(request), cancellation_(cancellation) {}

  // Checks what the message alone decides, and holds on to its input block.
  // Takes no memory.
  absl::Status Check();

  // Returns false if Open had better wait for other jobs to free their memory.
  bool TryAdmit() { return claim_.TryAdmit(sent_bytes_); }

  // Finds the resident inputs, and makes room for the others.
  absl::Status Open();

  // The size of the inputs that are not resident.
  int64_t sent_bytes() const { return sent_bytes_; }

  // The first accelerator that takes part, or else the CPU.
  const Device& device() const { return inputs_.device(); }

  // Takes the next bytes of the streamed inputs.
  absl::Status Receive(std::span<const std::byte> bytes) {
    return inputs_.Receive(bytes);
  }

  // Validates and plans every step, and computes the outputs to store.
  absl::Status Prepare();

  // The outputs to return.
  const std::vector<Value>& results() const { return results_; }

  // The bytes of the results, laid end to end, that Read has yet to give.
  int64_t unread_bytes() const { return unread_bytes_; }

  // Computes all results into the client's shared memory, if it has some and
  // they are worth it and fit. Otherwise they are left for Read.
  absl::Status TryWriteShared();

  // Computes the next whole elements that fit in `max_bytes`, at least 16.
  absl::StatusOr<Buffer> Read(int64_t max_bytes);

  // Stores the outputs.
  absl::StatusOr<v1::Outcome> Commit();

  // Whether the call will return within about a millisecond. Handing such
  // work to another thread would slow it more than it holds up other calls.
  bool CanOpenQuickly() const;
  bool CanPrepareQuickly() const;
  bool CanShareQuickly() const;
  bool CanReadQuickly() const;

 private:
  bool CanComputeQuickly() const;
  bool WouldShare() const;
  int64_t SharedBytes() const;
  absl::Status OpenArena();
  absl::Status CheckOutput(const v1::Output& output) const;
  absl::Status PrepareOutput(const v1::Output& output, Value value);

  Engine& engine_;
  const v1::RunRequest& request_;
  const Cancellation& cancellation_;

  const int64_t sent_bytes_ = SentBytes(request_);
  Admission::Claim claim_{engine_.admission};  // Goes after the memory does.
  std::shared_ptr<Arena> arena_;
  Arena::Hold input_block_;
  Arena::Hold result_block_;
  Inputs inputs_{engine_, request_};
  std::vector<Uses> uses_;

  v1::Outcome outcome_;
  std::vector<Resident> to_store_;
  std::vector<Value> results_;
  size_t current_result_ = 0;
  int64_t elements_read_ = 0;  // Of the current result.
  int64_t unread_bytes_ = 0;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_JOB_H_
