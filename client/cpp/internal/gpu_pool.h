

#ifndef GATHERD_CLIENT_CPP_INTERNAL_GPU_POOL_H_
#define GATHERD_CLIENT_CPP_INTERNAL_GPU_POOL_H_

#include <sys/types.h>
#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "client/cpp/internal/gpu.h"

namespace gatherd::internal {

// The memory on one GPU that a client shares with its server. It comes in slots
// of a few sizes; small ones share a block. A slot that is simply dropped is
// never used again, which is right if a worker may still write to it.
// Thread-safe.
class GpuPool : public std::enable_shared_from_this<GpuPool> {
 public:
  using Socket = std::weak_ptr<const UniqueFd>;  // An arena's.

  struct Block;

  struct Slot {
    uint64_t block_id() const;
    Gpu::Address address() const;

    std::shared_ptr<Block> block;
    int64_t offset = 0;
    int64_t size = 0;
  };

  explicit GpuPool(std::shared_ptr<Gpu> gpu) : gpu_(std::move(gpu)) {}

  const Gpu& gpu() const { return *gpu_; }

  // A slot for `size` bytes, above 0, which nothing on the GPU uses.
  absl::StatusOr<Slot> Take(int64_t size);

  // One such slot of each size that has one at hand.
  std::vector<Slot> TakeOneOfEach();

  // For a slot that the caller's own kernels have not seen.
  void GiveBack(Slot slot);

  // For one that they may. It comes back with the last copy of the result.
  std::shared_ptr<const void> Lend(Slot slot);

  // Passes the slot's block to an arena: `again`, or else if it has not had it.
  absl::Status Share(const Slot& slot, const Socket& socket, bool again);

  // Frees the idle slots beyond what it keeps for reuse.
  void Trim();

  // Frees the idle slots, and from now on those that come back.
  void Close();

 private:
  struct Idle {
    Slot slot;
    bool needs_fence = false;
    Gpu::Fence fence = nullptr;
  };
  using Queue = std::deque<Idle>;  // The longest idle comes first.

  int64_t SlotSizeFor(int64_t size) const;
  absl::StatusOr<Slot> Allocate(int64_t slot_size);
  void Put(Idle idle);

  void FenceReturned() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool IsReady(const Queue& queue) const;
  Idle Pop(Queue& queue) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Frees slots, the largest first, until at most `bytes` are idle. Returns
  // whether it freed any.
  bool TrimTo(int64_t bytes) ABSL_LOCKS_EXCLUDED(mutex_);

  const std::shared_ptr<Gpu> gpu_;
  const pid_t process_ = getpid();
  std::atomic<uint64_t> blocks_made_ = 0;
  std::atomic<bool> closed_ = false;
  Mutex mutex_;
  std::map<int64_t, Queue> idle_ ABSL_GUARDED_BY(mutex_);  // By size.
  int64_t idle_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_GPU_POOL_H_
