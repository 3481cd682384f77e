#include "server/engine/explainer.h"

#include <string>
#include <vector>

#include "base/status.h"
#include "proto/wire/convert.h"
#include "server/engine/step.h"

namespace gatherd {
namespace {

std::string Describe(Boundary reason) {
  switch (reason) {
    case Boundary::kShared:
      return "has several readers and no scope";
    case Boundary::kLeavesScope:
      return "is read outside its scope";
    case Boundary::kIndex:
      return "is used as an index";
    case Boundary::kChangesDevice:
      return "is read on another device";
    case Boundary::kTooCostly:
      return "would blow up an index or stack too many triangles if fused";
    default:
      return "is an output";
  }
}

}  // namespace

absl::Status Explainer::AddPass(int step, Value& value, Boundary reason,
                                bool allocated,
                                const Cancellation& cancellation) {
  if (passes_.contains(step)) return absl::OkStatus();
  v1::Pass& pass = passes_[step];
  pass.set_step(step);
  pass.set_op(std::string(OpName(request_.steps(step))));
  wire::WriteType(value.plan().type, *pass.mutable_type());
  pass.set_device(value.device()->name());
  pass.set_reason(Describe(reason));
  // A step that changes nothing shares its input's tensor.
  const bool idle = value.plan().size() == 0 || (allocated && value.computed());
  pass.set_allocated(allocated && !idle);
  if (idle) {
    pass.set_kernel("none");
    return absl::OkStatus();
  }
  GATHERD_ASSIGN_OR_RETURN(*pass.mutable_kernel(),
                           value.NameKernel(cancellation));
  pass.set_bytes_moved(value.plan().type.byte_size());
  for (const Buffer& table : TablesOf(value.plan()))
    pass.set_index_bytes(pass.index_bytes() + table.size());
  return absl::OkStatus();
}

v1::Explanation Explainer::Finish() const {
  // A step without a scope or a pass has one reader, and joins that reader's
  // group.
  std::vector<int> leader = FirstInScope(request_);
  for (int n = request_.steps_size() - 1; n >= 0; --n) {
    const int64_t data =
        int64_t{request_.steps(n).data()} - request_.inputs_size();
    if (data >= 0 && request_.steps(data).scope().empty() &&
        !passes_.contains(data))
      leader[data] = leader[n];
  }

  v1::Explanation explanation;
  std::vector<v1::Group*> groups(leader.size());
  for (int n = 0; n < request_.steps_size(); ++n) {
    v1::Group*& group = groups[leader[n]];
    if (group == nullptr) group = explanation.add_groups();
    group->set_scope(request_.steps(leader[n]).scope());
    group->add_steps(n);
    if (const auto pass = passes_.find(n); pass != passes_.end())
      *group->add_passes() = pass->second;
  }
  return explanation;
}

}  // namespace gatherd
