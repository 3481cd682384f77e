#include "server/engine/lookup.h"

#include <algorithm>
#include <array>
#include <utility>
#include <variant>

#include "kernels/plan/bounds.h"
#include "server/devices/cold_reads.h"
#include "server/engine/inputs.h"
#include "server/engine/step.h"

namespace gatherd {

bool LooksRowsUp(const Program& program) {
  if (program.inputs.size() != 2 || program.steps.size() != 1 ||
      program.outputs.size() != 1 || !program.writes.empty() || program.explain)
    return false;
  const Step& step = program.steps.front();
  const Output& output = program.outputs.front();
  const auto* index = std::get_if<TensorType>(&program.inputs[1]);
  return std::holds_alternative<ResidentRef>(program.inputs[0]) &&
         index != nullptr && !index->shape.empty() &&
         (index->dtype == DType::kInt32 || index->dtype == DType::kInt64) &&
         step.malformed.ok() && step.scope.empty() &&
         (step.op == Op::kIndex ||
          (step.op == Op::kIndexSelect && step.dim == 0)) &&
         step.data == 0 && step.OnlyIndex() == 1 && output.value == 2 &&
         !output.store;
}

std::optional<Tensor> TryLookup(Engine& engine, const Program& program,
                                const Tensor& index, int64_t most_bytes) {
  Device& cpu = engine.devices.cpu();
  const Step& step = program.steps.front();
  const auto& ref = std::get<ResidentRef>(program.inputs.front());
  const auto found = engine.store.Find({&ref.key, 1});
  if (!found.ok() || found->front()->device != &cpu ||
      (!step.device.empty() && step.device != cpu.name()))
    return std::nullopt;
  const Resident& table = *found->front();
  if (table.type.shape.empty()) return std::nullopt;  // It has no rows.
  // A job tells the client of writes, or of their loss, and waits for one
  // or for other shards.
  if (!CheckHistory(ref, engine.committer.history()).ok() ||
      (ref.written_in == 0 && table.written_in != 0) ||
      table.data.storage()->gate().has_writer() ||
      table.data.storage()->sharded() != nullptr)
    return std::nullopt;
  const std::array values = {Value(table.type, table.data, cpu),
                             Value(index, cpu)};
  std::optional<Plan> plan =
      PlanStep(step, values, engine.pool).value_or(std::nullopt);
  if (!plan ||
      plan->type.byte_size() >
          std::min(most_bytes, engine.limits.result_size) ||
      !engine.limits.CheckRank(Rank(plan->shape())).ok() ||
      (kChecksPlans &&
       !CheckBounds(*plan, ElementCount(table.type.shape)).ok()))
    return std::nullopt;
  absl::StatusOr<Tensor> rows = Tensor::Allocate(plan->type, engine.pool);
  if (!rows.ok()) return std::nullopt;
  const Pass pass{&cpu, *std::move(plan), table.data};
  const Range all{0, pass.plan.size()};
  if (!IsWarm(pass, all) || !RunOnHost(pass, all, rows->buffer.data()).ok())
    return std::nullopt;
  return *std::move(rows);
}

}  // namespace gatherd
