// An excerpt of a sharded tensor holds just the stretches that some runs need,
// in their order. So a repeated row is there once, each run is still
// contiguous, and each shard fills one part.

#ifndef GATHERD_SERVER_SHARDS_EXCERPT_H_
#define GATHERD_SERVER_SHARDS_EXCERPT_H_

#include <vector>

#include "absl/status/statusor.h"
#include "kernels/plan/runs.h"
#include "server/devices/pass.h"
#include "server/shards/peers.h"

namespace gatherd {

// A shorter run within a row is fetched as this much, since its neighbours tend
// to be needed too. It is also about the memory that any run takes meanwhile.
inline constexpr int64_t kShortestFetch = 64;

struct Excerpt {
  std::vector<ShardRead> reads;  // They fill it.
  Pass pass;                     // Then this gives the elements of the runs.
};

// `range` is of whole runs, or lies within one.
absl::StatusOr<Excerpt> PlanExcerpt(const ShardedTensor& tensor,
                                    const Runs& runs, Range range,
                                    const MemoryPool& pool);

}  // namespace gatherd

#endif  // GATHERD_SERVER_SHARDS_EXCERPT_H_
