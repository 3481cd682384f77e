#include "server/engine/inputs.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <string>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "server/engine/item.h"

namespace gatherd {
namespace {

// Null if it is resident, or on a device.
const TensorType* SentType(const Input& input) {
  const auto* tensor = std::get_if<Tensor>(&input);
  return tensor != nullptr ? &tensor->type : std::get_if<TensorType>(&input);
}

absl::StatusOr<std::vector<ResidentPtr>> FindResidents(const JobContext& job) {
  std::vector<ResidentKey> keys;
  for (const Input& input : job.program.inputs) {
    const auto* ref = std::get_if<ResidentRef>(&input);
    if (ref == nullptr) continue;
    GATHERD_RETURN_IF_ERROR(CheckHistory(*ref, job.engine.committer.history()));
    keys.push_back(ref->key);
  }
  return job.engine.store.Find(keys);
}

const Device* FindAccelerator(const JobContext& job,
                              std::span<const ResidentPtr> residents) {
  Device* const cpu = &job.engine.devices.cpu();
  const Device* found = cpu;
  // An unknown name is reported in its turn, by whatever uses it.
  const auto consider = [&](const std::string& name) {
    if (found == cpu) found = job.engine.devices.Find(name, cpu).value_or(cpu);
  };
  for (const Step& step : job.program.steps) consider(step.device);
  for (const ResidentPtr& resident : residents)
    consider(resident->device->name());
  for (const Output& output : job.program.outputs) {
    if (output.store) consider(output.store->device);
  }
  return found;
}

// The client can still write to its shared memory. Data that is only moved back
// to it, or into a tensor that it writes to, may stay there, and so may an
// index, which the planner copies as it checks it: but it would do that once
// for each reader.
bool MayStayShared(const Tensor& tensor, const Uses& uses) {
  return uses.boundary != Boundary::kIndex || uses.count == 1 ||
         !IsInteger(tensor.dtype());
}

}  // namespace

int64_t SentBytes(const Program& program) {
  int64_t sum = 0;
  for (const Input& input : program.inputs) {
    if (const TensorType* type = SentType(input))
      sum += std::min(type->byte_size(),
                      std::numeric_limits<int64_t>::max() - sum);
  }
  return sum;
}

absl::Status CheckHistory(const ResidentRef& ref, uint64_t history) {
  if (ref.written_in.value_or(0) == 0 || ref.written_in == history)
    return absl::OkStatus();
  return WithReason(Reason::kWritesLost,
                    absl::FailedPreconditionError(
                        absl::StrCat("the writes to ", Quote(ref.key.text),
                                     " were lost when the server restarted; "
                                     "open the tensor again to go on with the "
                                     "rows that it has now, and give the "
                                     "server a --data-dir to keep them")));
}

Task<absl::StatusOr<Inputs>> OpenInputs(JobContext& job,
                                        std::span<const Uses> uses) {
  const Program& program = job.program;
  Device& cpu = job.engine.devices.cpu();
  GATHERD_CO_ASSIGN_OR_RETURN(const std::vector<ResidentPtr> residents,
                              FindResidents(job));
  Inputs inputs;
  inputs.device = FindAccelerator(job, residents);
  inputs.values.reserve(uses.size());
  const bool only_moves = !program.stores();
  auto next_resident = residents.begin();
  for (int n = 0; n < std::ssize(program.inputs); ++n) {
    if (const auto* tensor = std::get_if<DeviceTensor>(&program.inputs[n])) {
      inputs.values.push_back(Value::InSlot(tensor->type, tensor->slot, cpu));
      continue;
    }
    const TensorType* const type = SentType(program.inputs[n]);
    if (type == nullptr) {
      const Resident& resident = **next_resident++;
      inputs.values.emplace_back(resident.type, resident.data,
                                 *resident.device);
      if (std::get<ResidentRef>(program.inputs[n]).written_in == 0 &&
          resident.written_in != 0)
        inputs.written.push_back(n);
      continue;
    }
    const Tensor* const sent = std::get_if<Tensor>(&program.inputs[n]);
    if (sent != nullptr && sent->buffer.exported() && only_moves &&
        MayStayShared(*sent, uses[n])) {
      inputs.values.emplace_back(*sent, cpu);
      continue;
    }
    co_await job.slice.Spend(Cost(1) + CostOfBytes(type->byte_size()));
    const absl::StatusOr<Tensor> own =
        Tensor::Allocate(*type, job.engine.pool, inputs.device->sharing());
    if (!own.ok()) co_return InItem("input", n, own.status());
    if (sent != nullptr) {
      // As a pass, which shares the work out and spares the cache a large copy.
      const Value source(*sent, cpu);
      const PassPart all{
          &source.pass(), {0, source.plan().size()}, own->buffer};
      GATHERD_CO_RETURN_IF_ERROR(co_await cpu.Run({&all, 1}, job.requester));
    } else {
      inputs.to_receive.push_back(own->buffer);
    }
    inputs.values.emplace_back(*own, cpu);
  }
  co_return std::move(inputs);
}

}  // namespace gatherd
