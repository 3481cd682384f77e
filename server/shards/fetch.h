#ifndef GATHERD_SERVER_SHARDS_FETCH_H_
#define GATHERD_SERVER_SHARDS_FETCH_H_

#include <vector>

#include "absl/status/status.h"
#include "base/task.h"
#include "server/shards/peers.h"

namespace gatherd {

// Fills the destinations of `reads`. It asks all the shards at once, and copies
// this server's own rows meanwhile. The first failure cancels the rest.
Task<absl::Status> FetchAll(std::vector<ShardRead> reads,
                            const Requester& requester);

}  // namespace gatherd

#endif  // GATHERD_SERVER_SHARDS_FETCH_H_
