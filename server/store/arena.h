#ifndef GATHERD_SERVER_STORE_ARENA_H_
#define GATHERD_SERVER_STORE_ARENA_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "kernels/tensor/buffer.h"

namespace gatherd {

// The shared memory of one client. Its blocks are made for that client alone,
// and one is reused only when the client has released it and no job holds it.
// Thread-safe.
class Arena : public std::enable_shared_from_this<Arena> {
 public:
  // What all arenas draw on; it outlives them.
  struct Quota {
    const MemoryPool& pool;
    const int64_t limit;  // Each arena may take a quarter.
    std::atomic<int64_t> used = 0;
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

  // Returns a block of at least `size` bytes whose memfd the client has been
  // sent, or null if a limit or the client is in the way.
  Hold Acquire(int64_t size);

  // Whether that would need no large new block, which takes a while.
  bool CanAcquireQuickly(int64_t size);

  // From now on the block is the client's, until the client releases it or, if
  // it is `revocable`, Trim frees it.
  void Lend(const Hold& hold, bool revocable = false);

  absl::StatusOr<Hold> FindLent(uint64_t id);

  // Frees the blocks that have been idle for at least `age`.
  void Trim(std::chrono::seconds age);

 private:
  using Clock = std::chrono::steady_clock;

  struct Entry : Block {
    bool idle() const { return holds == 0 && !lent; }

    int holds = 0;
    bool lent = false;
    bool revocable = false;
    bool retired = false;
    Clock::time_point last_used;
  };
  using Entries = std::list<Entry>;

  // These need the mutex.
  bool Connected();
  void ReadNotices();
  Entries::iterator FindIdle(int64_t size);
  Hold HoldOn(Entry& entry);
  bool Reserve(int64_t size, Entries& evicted);
  void Evict(Entries::iterator entry, Entries& evicted);

  // Gives the pages back, although the client may still map them.
  static void Discard(const Entries& evicted);

  Quota& quota_;
  const std::string id_;
  const std::string socket_name_;

  std::mutex mutex_;  // Guards all below.
  UniqueFd listener_;
  UniqueFd socket_;
  Entries entries_;  // The most recently acquired comes first.
  int64_t bytes_ = 0;
  uint64_t last_id_ = 0;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_STORE_ARENA_H_
