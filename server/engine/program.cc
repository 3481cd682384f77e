#include "server/engine/program.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "server/engine/item.h"
#include "server/engine/step.h"

namespace gatherd {
namespace {

class Planner {
 public:
  Planner(std::vector<Value> inputs, std::vector<Uses> uses,
          const Engine& engine, Explainer* explainer,
          const Cancellation& cancellation)
      : engine_(engine),
        explainer_(explainer),
        cancellation_(cancellation),
        inputs_(inputs.size()),
        uses_(std::move(uses)),
        values_(std::move(inputs)) {
    values_.reserve(uses_.size());
  }

  absl::Status AddStep(const v1::Step& step) {
    GATHERD_RETURN_IF_ERROR(cancellation_.Check());
    GATHERD_RETURN_IF_ERROR(CheckReferences(step));
    GATHERD_ASSIGN_OR_RETURN(Value result, Apply(step));
    GATHERD_RETURN_IF_ERROR(
        engine_.limits.CheckRank(Rank(result.plan().type.shape)));
    Release(step.data());
    ForEachIndex(step, [&](uint32_t value) { Release(value); });

    const uint32_t number = values_.size();
    const Uses& uses = uses_[number];
    values_.push_back(uses.count > 0 ? std::move(result) : Value());
    return uses.needs_tensor() ? Compute(number, uses.boundary)
                               : absl::OkStatus();
  }

  absl::StatusOr<Value> TakeOutput(const v1::Output& output) {
    const uint32_t value = output.value();
    GATHERD_RETURN_IF_ERROR(
        NotePass(value, Boundary::kOutput, /*allocated=*/output.has_store()));
    return --uses_[value].count == 0 ? std::move(values_[value])
                                     : values_[value];
  }

 private:
  absl::Status CheckReferences(const v1::Step& step) const {
    uint32_t last = step.data();
    ForEachIndex(step, [&](uint32_t value) { last = std::max(last, value); });
    if (last < values_.size()) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("the step reads value ", last, ", but only ",
                     values_.size(), " values come before it"));
  }

  absl::StatusOr<Value> Apply(const v1::Step& step) {
    const Value& data = values_[step.data()];
    GATHERD_ASSIGN_OR_RETURN(
        Device* const device,
        engine_.devices.Find(step.device(), data.device()));
    if (device != data.device())
      GATHERD_RETURN_IF_ERROR(Compute(step.data(), Boundary::kChangesDevice));
    // Runs twice at most: any step fuses with computed data.
    while (true) {
      GATHERD_ASSIGN_OR_RETURN(std::optional<Plan> plan,
                               PlanStep(step, values_, engine_.pool));
      if (plan) return data.Then(*std::move(plan), device);
      GATHERD_RETURN_IF_ERROR(Compute(step.data(), Boundary::kTooCostly));
    }
  }

  absl::Status Compute(uint32_t value, Boundary reason) {
    GATHERD_RETURN_IF_ERROR(NotePass(value, reason, /*allocated=*/true));
    return values_[value].Compute(engine_.pool, cancellation_);
  }

  absl::Status NotePass(uint32_t value, Boundary reason, bool allocated) {
    if (explainer_ == nullptr || value < inputs_) return absl::OkStatus();
    return explainer_->AddPass(value - inputs_, values_[value], reason,
                               allocated, cancellation_);
  }

  // Frees a value after its last use, so that a long program stays small.
  void Release(uint32_t value) {
    if (--uses_[value].count == 0) values_[value] = {};
  }

  const Engine& engine_;
  Explainer* const explainer_;
  const Cancellation& cancellation_;
  const uint32_t inputs_;
  std::vector<Uses> uses_;  // Their counts are of those still to come.
  std::vector<Value> values_;
};

// Names the resident tensor that a step's data comes from, if there is one.
// Clients number the steps, so a number alone tells their users little.
std::string TableUnder(const v1::RunRequest& request, int step) {
  const uint32_t inputs = request.inputs_size();
  uint32_t value = request.steps(step).data();
  if (value >= inputs + step) return "";  // That is the step's fault.
  while (value >= inputs) value = request.steps(value - inputs).data();
  const std::string& name = request.inputs(value).resident().name();
  return name.empty() ? "" : " (in tensor " + Quote(name) + ")";
}

}  // namespace

absl::StatusOr<std::vector<Value>> PlanProgram(
    const v1::RunRequest& request, std::vector<Value> inputs,
    std::vector<Uses> uses, const Engine& engine, Explainer* explainer,
    const Cancellation& cancellation) {
  Planner planner(std::move(inputs), std::move(uses), engine, explainer,
                  cancellation);
  for (int n = 0; n < request.steps_size(); ++n) {
    const v1::Step& step = request.steps(n);
    if (const absl::Status status = planner.AddStep(step); !status.ok()) {
      const absl::Status named = WithContext(OpName(step), status);
      if (request.steps_size() == 1) return named;
      return InItem("step", n, WithNote(named, TableUnder(request, n)));
    }
  }
  std::vector<Value> outputs;
  outputs.reserve(request.outputs_size());
  for (const v1::Output& output : request.outputs()) {
    GATHERD_ASSIGN_OR_RETURN(outputs.emplace_back(),
                             planner.TakeOutput(output));
  }
  return outputs;
}

}  // namespace gatherd
