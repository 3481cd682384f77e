#ifndef GATHERD_SERVER_ENGINE_EXPLAINER_H_
#define GATHERD_SERVER_ENGINE_EXPLAINER_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "server/engine/graph.h"
#include "server/engine/value.h"

namespace gatherd {

// gatherd.v1.Pass describes the fields.
struct ExplainedPass {
  int step = 0;
  Op op = Op::kIndex;
  TensorType type;
  std::string device;
  std::string reason;
  bool allocated = false;
  std::string kernel = "none";
  int64_t bytes_moved = 0;
  int64_t index_bytes = 0;
};

// gatherd.v1.Group describes the fields.
struct ExplainedGroup {
  std::string scope;
  std::vector<int> steps;
  std::vector<ExplainedPass> passes;
};

// Records what the planner decides about a program.
class Explainer {
 public:
  explicit Explainer(const Program& program) : program_(program) {}

  // Notes that `value`, the result of `step`, gets a pass of its own. Only the
  // first note about a step counts.
  Task<absl::Status> AddPass(int step, const Value& value, Boundary reason,
                             bool allocated, const Requester& requester);

  std::vector<ExplainedGroup> Finish() const;

 private:
  const Program& program_;
  std::map<int, ExplainedPass> passes_;  // By step.
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_EXPLAINER_H_
