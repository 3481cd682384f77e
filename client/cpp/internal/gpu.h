

#ifndef GATHERD_CLIENT_CPP_INTERNAL_GPU_H_
#define GATHERD_CLIENT_CPP_INTERNAL_GPU_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/cuda_driver/shared_block.h"

namespace gatherd::internal {

// One of this process's GPUs, through the context that the CUDA runtime, and so
// PyTorch, uses. No method changes the thread's current context. Thread-safe.
class Gpu : public std::enable_shared_from_this<Gpu> {
 public:
  using Address = cuda_driver::Address;
  using Stream = cuda_driver::Stream;

  // Stands for all the work that the context had been given at some moment.
  using Fence = std::shared_ptr<void>;

  // Its destruction waits for all of the context's work.
  using Block = std::shared_ptr<const cuda_driver::SharedBlock>;

  static absl::StatusOr<std::shared_ptr<Gpu>> Open(int ordinal);

  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  int ordinal() const { return ordinal_; }
  const std::string& uuid() const { return uuid_; }
  int64_t granularity() const { return granularity_; }

  absl::StatusOr<Block> NewBlock(int64_t size) const;
  absl::StatusOr<UniqueFd> Export(const Block& block) const;

  absl::StatusOr<Fence> NewFence() const;
  bool HasPassed(const Fence& fence) const;
  absl::Status Await(const Fence& fence) const;

  // Only starts the copy.
  absl::Status CopyWithin(Address from, int64_t size, Address to,
                          Stream stream) const;
  absl::Status Synchronize(Stream stream) const;

  // These two wait for theirs.
  absl::Status Download(Address from, std::span<std::byte> to,
                        Stream stream) const;
  absl::Status Upload(std::span<const std::byte> from, Address to) const;

 private:
  class Current;

  Gpu(const cuda_driver::Api& api, int ordinal, std::string uuid)
      : api_(api), ordinal_(ordinal), uuid_(std::move(uuid)) {}

  const cuda_driver::Api api_;
  const int ordinal_;
  const std::string uuid_;
  cuda_driver::Context context_ = nullptr;
  int64_t granularity_ = 0;
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_GPU_H_
