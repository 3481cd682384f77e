#ifndef GATHERD_SERVER_ENGINE_EXPLAINER_H_
#define GATHERD_SERVER_ENGINE_EXPLAINER_H_

#include <map>

#include "absl/status/status.h"
#include "gatherd/v1/gatherd.pb.h"
#include "server/engine/graph.h"
#include "server/engine/value.h"

namespace gatherd {

// Records what the planner decides about a request.
class Explainer {
 public:
  explicit Explainer(const v1::RunRequest& request) : request_(request) {}

  // Notes that `value`, the result of `step`, gets a pass of its own. Only the
  // first note about a step counts.
  absl::Status AddPass(int step, Value& value, Boundary reason, bool allocated,
                       const Cancellation& cancellation);

  v1::Explanation Finish() const;

 private:
  const v1::RunRequest& request_;
  std::map<int, v1::Pass> passes_;  // By step.
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_EXPLAINER_H_
