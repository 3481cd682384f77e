// What the shape of a request alone says: who reads each value.

#ifndef GATHERD_SERVER_ENGINE_GRAPH_H_
#define GATHERD_SERVER_ENGINE_GRAPH_H_

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "gatherd/v1/gatherd.pb.h"

namespace gatherd {

struct Uses {
  int count = 0;  // By steps and outputs.
  bool as_index = false;

  // Whether the value must be computed, rather than fused into its reader.
  // Index values are checked on the host, so they have to exist there.
  bool is_boundary() const { return count > 1 || as_index; }
};

// One entry per value. References to values that do not exist are skipped here
// and reported by the planner, in step order.
std::vector<Uses> CountUses(const v1::RunRequest& request);

// Calls `visit` with the number of each value that `step` uses as an index.
void ForEachIndex(const v1::Step& step,
                  absl::FunctionRef<void(uint32_t)> visit);

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_GRAPH_H_
