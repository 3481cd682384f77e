#include "server/engine/planner.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "kernels/plan/bounds.h"
#include "server/async/waiter.h"
#include "server/engine/item.h"
#include "server/engine/step.h"

namespace gatherd {
namespace {

class Planner {
 public:
  Planner(JobContext& job, std::vector<Value> inputs, std::vector<Uses> uses,
          Explainer* explainer)
      : job_(job),
        explainer_(explainer),
        uses_(std::move(uses)),
        values_(std::move(inputs)) {
    values_.reserve(uses_.size());
  }

  // On failure, `n` is the step that failed. One coroutine serves all steps,
  // since a frame for each would cost a tenth of planning it.
  Task<absl::Status> AddSteps(int& n) {
    for (n = 0; n < std::ssize(job_.program.steps); ++n) {
      const Step& step = job_.program.steps[n];
      GATHERD_CO_RETURN_IF_ERROR(step.malformed);
      GATHERD_CO_RETURN_IF_ERROR(CheckNotStopped(job_.requester.stop));
      GATHERD_CO_RETURN_IF_ERROR(CheckReferences(step));
      GATHERD_CO_ASSIGN_OR_RETURN(
          Device* const device,
          job_.engine.devices.Find(step.device, &values_[step.data].home()));
      const bool on_cpu = values_[step.data].storage().outside_memory();
      if (device != &values_[step.data].device() && !on_cpu) {
        GATHERD_CO_RETURN_IF_ERROR(
            co_await Compute(step.data, Boundary::kChangesDevice));
      }
      if (!AllIndicesAre(&Value::frozen, step))
        GATHERD_CO_RETURN_IF_ERROR(co_await FetchIndices(
            step, on_cpu ? job_.engine.devices.cpu() : *device));
      // Runs twice at most: any step fuses with computed data.
      while (true) {
        co_await job_.slice.Spend(CostOfPlanning(step, values_));
        GATHERD_CO_ASSIGN_OR_RETURN(const bool fused, TryToFuse(step, *device));
        if (fused) break;
        GATHERD_CO_RETURN_IF_ERROR(
            co_await Compute(step.data, Boundary::kTooCostly));
      }
      const uint32_t result = values_.size() - 1;
      if (!uses_[result].needs_tensor()) continue;
      GATHERD_CO_RETURN_IF_ERROR(
          co_await Compute(result, uses_[result].boundary));
    }
    co_return absl::OkStatus();
  }

  Task<absl::StatusOr<PlannedWrite>> PlanWrite(const WriteStep& write) {
    const Step& where = write.where;
    GATHERD_CO_RETURN_IF_ERROR(where.malformed);
    GATHERD_CO_RETURN_IF_ERROR(CheckReferences(where, write.values));
    const ResidentRef* const target = job_.program.TargetOf(write);
    if (target == nullptr ||
        (InfoOf(where.op).arguments != Arguments::kKey &&
         InfoOf(where.op).arguments != Arguments::kDimAndIndex)) {
      co_return absl::InvalidArgumentError(
          "`where` must be an index, an index_select or a gather on a resident "
          "input");
    }
    GATHERD_CO_RETURN_IF_ERROR(values_[where.data].storage().CheckWritable());
    GATHERD_CO_RETURN_IF_ERROR(co_await FreezeIndices(where));
    co_await job_.slice.Spend(CostOfPlanning(where, values_));
    GATHERD_CO_ASSIGN_OR_RETURN(std::optional<Plan> plan,
                                PlanStep(where, values_, job_.engine.pool));
    // Any step fuses with an input.
    Plan& selected = *plan;  // NOLINT(bugprone-unchecked-optional-access)
    const TensorType& type = values_[where.data].type();
    GATHERD_CO_RETURN_IF_ERROR(
        job_.engine.limits.CheckRank(Rank(selected.shape())));
    GATHERD_CO_RETURN_IF_ERROR(
        CountWrite(selected.type.byte_size(), type.byte_size(),
                   values_[write.values].type().byte_size()));
    if (kChecksPlans)
      GATHERD_CO_RETURN_IF_ERROR(
          CheckBounds(selected, ElementCount(type.shape)));
    Value values = Take(write.values);
    GATHERD_CO_RETURN_IF_ERROR(
        co_await values.Freeze(job_.engine.pool, job_.slice, job_.requester));
    GATHERD_CO_ASSIGN_OR_RETURN(
        Scatter scatter,
        PlanScatter(std::move(selected), values.tensor(), write.alpha));
    co_return PlannedWrite{target->key, type, std::move(scatter)};
  }

  // For an explanation, if there is to be one.
  bool MustNote(uint32_t value) const {
    return explainer_ != nullptr && value >= job_.program.inputs.size();
  }
  Task<absl::Status> NotePass(uint32_t value, Boundary reason, bool allocated) {
    return explainer_->AddPass(value - job_.program.inputs.size(),
                               values_[value], reason, allocated,
                               job_.requester);
  }

  Value Take(uint32_t value) {
    return --uses_[value].count == 0 ? std::move(values_[value])
                                     : values_[value];
  }

 private:
  absl::Status CheckReferences(const Step& step, uint32_t other = 0) const {
    uint32_t last = std::max(step.data, other);
    step.ForEachIndex([&](uint32_t value) { last = std::max(last, value); });
    if (last < values_.size()) return absl::OkStatus();
    return absl::InvalidArgumentError(
        absl::StrCat("the step reads value ", last, ", but only ",
                     values_.size(), " values come before it"));
  }

  // A commit cannot be stopped, and a few broadcast indices could make it last
  // for hours.
  absl::Status CountWrite(int64_t bytes, int64_t tensor_bytes,
                          int64_t value_bytes) {
    constexpr int64_t kMostRepeatedBytes = 256 << 20;
    const int64_t limit = job_.engine.pool.limit_bytes();
    GATHERD_RETURN_IF_ERROR(
        CheckLimit("bytes to write", bytes, limit, "--memory-limit"));
    written_bytes_ += bytes;
    repeated_bytes_ +=
        std::max<int64_t>(bytes - std::max(tensor_bytes, value_bytes), 0);
    GATHERD_RETURN_IF_ERROR(
        CheckLimit("bytes to write", written_bytes_, limit, "--memory-limit"));
    return CheckLimit("bytes that are broadcast to repeated positions",
                      repeated_bytes_, kMostRepeatedBytes);
  }

  bool AllIndicesAre(bool (Value::*property)() const, const Step& step) const {
    bool holds = true;
    step.ForEachIndex(
        [&](uint32_t index) { holds &= (values_[index].*property)(); });
    return holds;
  }

  // Takes the step's indices out of the reach of their client and of writes, to
  // be checked: on the device, if no later planning can need their values.
  Task<absl::Status> FetchIndices(const Step& step, Device& device) {
    const Uses& result = uses_[values_.size()];
    const std::optional<int64_t> limit = LimitForDeviceCheck(step, values_);
    const uint32_t only = step.OnlyIndex().value_or(0);
    if (limit && !device.is_local() && !values_[only].on_host() &&
        uses_[only].count == 1 && &values_[only].device() == &device &&
        result.boundary != Boundary::kNone) {
      absl::StatusOr<Value> checked =
          co_await values_[only].CheckedOnDevice(*limit, job_.requester);
      if (checked.ok()) values_[only] = *checked;
      // The host names a bad element, and wraps negative ones.
      if (!absl::IsOutOfRange(checked.status())) co_return checked.status();
    }
    co_return co_await FreezeIndices(step);
  }

  Task<absl::Status> FreezeIndices(const Step& step) {
    absl::InlinedVector<uint32_t, 4> indices;
    step.ForEachIndex([&](uint32_t index) { indices.push_back(index); });
    for (const uint32_t index : indices) {
      GATHERD_CO_RETURN_IF_ERROR(co_await values_[index].Freeze(
          job_.engine.pool, job_.slice, job_.requester));
    }
    co_return absl::OkStatus();
  }

  // Adds the step's value, unless its data had better be computed first.
  absl::StatusOr<bool> TryToFuse(const Step& step, Device& device) {
    GATHERD_ASSIGN_OR_RETURN(std::optional<Plan> plan,
                             PlanStep(step, values_, job_.engine.pool));
    if (!plan) return false;
    GATHERD_RETURN_IF_ERROR(job_.engine.limits.CheckRank(Rank(plan->shape())));
    const Value& data = values_[step.data];
    if (kChecksPlans && AllIndicesAre(&Value::on_host, step)) {
      GATHERD_RETURN_IF_ERROR(CheckBounds(
          *plan, data.pass().source.size() / WidthOf(plan->type.dtype)));
    }
    absl::InlinedVector<const Value*, 4> indices;
    step.ForEachIndex(
        [&](uint32_t index) { indices.push_back(&values_[index]); });
    Value result = data.Then(*std::move(plan), indices, device);
    Release(step.data);
    step.ForEachIndex([&](uint32_t index) { Release(index); });
    const bool used = uses_[values_.size()].count > 0;
    values_.push_back(used ? std::move(result) : Value());
    return true;
  }

  Task<absl::Status> Compute(uint32_t value, Boundary reason) {
    if (MustNote(value))
      GATHERD_CO_RETURN_IF_ERROR(
          co_await NotePass(value, reason, /*allocated=*/true));
    const bool host_needs_it =
        reason == Boundary::kIndex || reason == Boundary::kChangesDevice ||
        (reason == Boundary::kOutput && job_.program.changes());
    const auto compute =
        host_needs_it ? &Value::Compute : &Value::ComputeWhereItIs;
    co_return co_await (values_[value].*compute)(job_.engine.pool, job_.slice,
                                                 job_.requester);
  }

  // Frees a value after its last use, so that a long program stays small.
  void Release(uint32_t value) {
    if (--uses_[value].count == 0) values_[value] = {};
  }

  JobContext& job_;
  Explainer* const explainer_;
  std::vector<Uses> uses_;  // Their counts are of those still to come.
  std::vector<Value> values_;
  int64_t written_bytes_ = 0;
  int64_t repeated_bytes_ = 0;
};

// Names the resident tensor that a step's data comes from, if there is one.
// Clients number the steps, so a number alone tells their users little.
std::string TableUnder(const Program& program, int step) {
  const uint32_t inputs = program.inputs.size();
  uint32_t value = program.steps[step].data;
  if (value >= inputs + step) return "";  // That is the step's fault.
  while (value >= inputs) value = program.steps[value - inputs].data;
  const auto* ref = std::get_if<ResidentRef>(&program.inputs[value]);
  if (ref == nullptr || !ref->key.named) return "";
  return " (in tensor " + Quote(ref->key.text) + ")";
}

absl::Status InStep(const Program& program, int step,
                    const absl::Status& status) {
  if (!program.steps[step].malformed.ok()) return InItem("step", step, status);
  absl::Status named = WithContext(InfoOf(program.steps[step].op).name, status);
  if (program.steps.size() == 1) return named;
  return InItem("step", step, WithNote(named, TableUnder(program, step)));
}

}  // namespace

Task<absl::StatusOr<PlannedProgram>> PlanProgram(JobContext& job,
                                                 std::vector<Value> inputs,
                                                 std::vector<Uses> uses,
                                                 Explainer* explainer) {
  const Program& program = job.program;
  Planner planner(job, std::move(inputs), std::move(uses), explainer);
  int step = 0;
  const absl::Status status = co_await planner.AddSteps(step);
  if (!status.ok()) co_return InStep(program, step, status);
  PlannedProgram planned;
  for (int n = 0; const WriteStep& write : program.writes) {
    absl::StatusOr<PlannedWrite> one = co_await planner.PlanWrite(write);
    if (!one.ok()) {
      const absl::Status named =
          WithContext(write.alpha ? "index_add" : "assign", one.status());
      co_return program.writes.size() == 1 ? named : InItem("write", n, named);
    }
    planned.writes.push_back(*std::move(one));
    ++n;
  }
  planned.outputs.reserve(program.outputs.size());
  for (const Output& output : program.outputs) {
    if (planner.MustNote(output.value)) {
      GATHERD_CO_RETURN_IF_ERROR(co_await planner.NotePass(
          output.value, Boundary::kOutput, output.store.has_value()));
    }
    planned.outputs.push_back(planner.Take(output.value));
  }
  co_return std::move(planned);
}

}  // namespace gatherd
