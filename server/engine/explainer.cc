#include "server/engine/explainer.h"

#include <iterator>

namespace gatherd {
namespace {

std::string Describe(Boundary reason) {
  switch (reason) {
    case Boundary::kShared:
      return "has several readers and no scope";
    case Boundary::kLeavesScope:
      return "is read outside its scope";
    case Boundary::kPooled:
      return "is pooled, and read by another step";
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

Task<absl::Status> Explainer::AddPass(int step, const Value& value,
                                      Boundary reason, bool allocated,
                                      const Requester& requester) {
  if (passes_.contains(step)) co_return absl::OkStatus();
  ExplainedPass& pass = passes_[step];
  pass.step = step;
  pass.op = program_.steps[step].op;
  pass.type = value.type();
  pass.device = value.device().name();
  pass.reason = Describe(reason);
  // A step that changes nothing shares its input's tensor.
  if (value.plan().size() == 0 || (allocated && value.computed()))
    co_return absl::OkStatus();
  pass.allocated = allocated;
  GATHERD_CO_ASSIGN_OR_RETURN(
      pass.kernel, co_await value.device().NameKernel(value.pass(), requester));
  pass.bytes_moved = value.type().byte_size();
  pass.index_bytes = TableBytes(value.plan());
  co_return absl::OkStatus();
}

std::vector<ExplainedGroup> Explainer::Finish() const {
  // A step without a scope or a pass has one reader, and joins that reader's
  // group.
  const std::vector<Step>& steps = program_.steps;
  std::vector<int> leader = FirstInScope(program_);
  for (int n = std::ssize(steps) - 1; n >= 0; --n) {
    const int64_t data = steps[n].data - std::ssize(program_.inputs);
    if (data >= 0 && steps[data].scope.empty() && !passes_.contains(data))
      leader[data] = leader[n];
  }

  std::vector<ExplainedGroup> groups;
  std::map<int, size_t> group_of_leader;
  for (int n = 0; n < std::ssize(steps); ++n) {
    const auto [place, fresh] =
        group_of_leader.emplace(leader[n], groups.size());
    if (fresh) groups.emplace_back().scope = steps[leader[n]].scope;
    ExplainedGroup& group = groups[place->second];
    group.steps.push_back(n);
    if (const auto pass = passes_.find(n); pass != passes_.end())
      group.passes.push_back(pass->second);
  }
  return groups;
}

}  // namespace gatherd
