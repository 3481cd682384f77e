#include "server/engine/limits.h"

#include <algorithm>
#include <iterator>

#include "base/status.h"
#include "server/engine/item.h"

namespace gatherd {

absl::Status Limits::CheckRank(int64_t count) const {
  return CheckLimit("dims", count, rank, "--max-rank");
}

absl::Status Limits::CheckKeyItems(int64_t count) const {
  return CheckLimit("key items", count, key_items, "--max-key-items");
}

absl::Status Limits::CheckInputs(int64_t count) const {
  return CheckLimit("inputs", count, inputs, "--max-inputs");
}

absl::Status Limits::CheckName(absl::string_view name) const {
  return CheckLimit("bytes in the name", std::ssize(name), name_size,
                    "--max-name-size");
}

absl::Status CheckLimits(const v1::RunRequest& request, const Limits& limits) {
  GATHERD_RETURN_IF_ERROR(limits.CheckInputs(request.inputs_size()));
  GATHERD_RETURN_IF_ERROR(InItem(
      "step", limits.steps,
      CheckLimit("steps", request.steps_size(), limits.steps, "--max-steps")));
  GATHERD_RETURN_IF_ERROR(CheckLimit("outputs", request.outputs_size(),
                                     limits.outputs, "--max-outputs"));
  for (int n = 0; const v1::Input& input : request.inputs()) {
    const int rank =
        std::max(input.tensor().shape_size(), input.streamed().shape_size());
    GATHERD_RETURN_IF_ERROR(InItem("input", n++, limits.CheckRank(rank)));
  }
  for (int n = 0; const v1::Step& step : request.steps()) {
    GATHERD_RETURN_IF_ERROR(
        InItem("step", n++, limits.CheckKeyItems(step.index().key_size())));
  }
  for (int n = 0; const v1::Output& output : request.outputs()) {
    GATHERD_RETURN_IF_ERROR(
        InItem("output", n++, limits.CheckName(output.store().name())));
  }
  return absl::OkStatus();
}

}  // namespace gatherd
