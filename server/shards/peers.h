#ifndef GATHERD_SERVER_SHARDS_PEERS_H_
#define GATHERD_SERVER_SHARDS_PEERS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "base/task.h"
#include "kernels/tensor/buffer.h"
#include "server/async/requester.h"
#include "server/devices/sharded_tensor.h"

namespace gatherd {

// What one call to a shard may ask for.
inline constexpr int64_t kMaxShardReadBytes = 16 << 20;
inline constexpr int64_t kMaxShardReadRuns = 1 << 18;

// Runs of `length` elements that one shard has, and where they are to go.
struct ShardRead {
  int64_t bytes() const {
    return std::ssize(starts) * length * WidthOf(tensor->type.dtype);
  }

  const ShardedTensor* tensor = nullptr;
  int shard = 0;
  int64_t length = 0;
  std::vector<int64_t> starts = {};
  Buffer destination = {};
};

// The other shards: all that the engine knows of them. Thread-safe.
class Peers {
 public:
  virtual ~Peers() = default;

  virtual ShardLayout layout() const = 0;

  // Fills the destinations of `reads`, from any replica of that shard. Errors
  // name the shard.
  virtual Task<absl::Status> Read(int shard, std::span<const ShardRead> reads,
                                  const Requester& requester) = 0;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_SHARDS_PEERS_H_
