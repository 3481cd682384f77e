#ifndef GATHERD_SERVER_SHARED_MEMORY_ARENA_H_
#define GATHERD_SERVER_SHARED_MEMORY_ARENA_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "base/task.h"
#include "base/unique_fd.h"
#include "kernels/tensor/buffer.h"
#include "server/async/thread_pool.h"
#include "server/shared_memory/gpu_blocks.h"
#include "server/shared_memory/kept_blocks.h"

namespace gatherd {

// The shared memory of one client. Its blocks are made for that client alone,
// and one is reused only when the client has released it and no job holds it.
// Thread-safe.
class Arena : public std::enable_shared_from_this<Arena> {
 public:
  // What all arenas draw on; it outlives them.
  struct Quota {
    const MemoryPool pool;
    const int64_t limit;            // Each arena may take a quarter.
    std::atomic<int64_t> used = 0;  // With the kept blocks.
    KeptBlocks kept = {};
  };

  struct Block {
    uint64_t id = 0;
    Buffer memory;
  };
  // A job's hold on a block.
  using Hold = std::shared_ptr<const Block>;

  static absl::StatusOr<std::shared_ptr<Arena>> Create(Quota& quota);

  Arena(Quota& quota, std::string socket_name, UniqueFd listener);
  ~Arena();

  // The secret that names it in requests, and that the client sends on
  // connecting.
  const std::string& id() const { return id_; }

  // In the abstract namespace, less the leading zero byte.
  const std::string& socket_name() const { return socket_name_; }

  // Yields a block of at least `size` bytes whose memfd the client has been
  // sent, or null if a limit or the client is in the way.
  Task<Hold> Acquire(int64_t size, TimeSlice& slice);

  // From now on the block is the client's, until the client releases it or, if
  // it is `revocable`, Trim frees it.
  void Lend(const Hold& hold, bool revocable = false);

  absl::StatusOr<Hold> FindLent(uint64_t id);

  // One of the client's own blocks of GPU memory.
  std::optional<Snapshot> FindGpuBlock(uint64_t id, Device& device);

  // Frees the blocks that have been idle for at least `age`.
  void Trim(std::chrono::seconds age);

  // The size of those that it would free at age 0.
  int64_t IdleBytes();

 private:
  using Clock = std::chrono::steady_clock;

  struct Entry : Block {
    bool idle() const { return holds == 0 && !lent; }
    // Whether the client may read it, whatever the server does.
    bool in_clients_hands() const { return retired || (lent && !revocable); }

    int holds = 0;
    bool lent = false;
    bool revocable = false;
    bool retired = false;
    Clock::time_point last_used;
  };
  using Entries = std::list<Entry>;

  Hold Reuse(int64_t size);
  Hold Add(int64_t size);
  bool Reserve(int64_t size, Entries& evicted) ABSL_LOCKS_EXCLUDED(mutex_);

  bool Connected() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ReadNotices() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  Hold HoldOn(Entry& entry) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Evict(Entries::iterator entry, Entries& evicted)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Frees the evicted blocks, which takes a while, or hands them to `kept`.
  void Dispose(Entries evicted);

  Quota& quota_;
  const std::string id_;
  const std::string socket_name_;

  Mutex mutex_;
  UniqueFd listener_ ABSL_GUARDED_BY(mutex_);
  UniqueFd socket_ ABSL_GUARDED_BY(mutex_);
  // The most recently acquired comes first.
  Entries entries_ ABSL_GUARDED_BY(mutex_);
  GpuBlocks gpu_blocks_ ABSL_GUARDED_BY(mutex_);
  int64_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t last_id_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_SHARED_MEMORY_ARENA_H_
