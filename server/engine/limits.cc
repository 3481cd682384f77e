#include "server/engine/limits.h"

#include <algorithm>
#include <iterator>

#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace gatherd {
namespace {

absl::Status CheckEach(absl::string_view what, const auto& list,
                       const auto& check) {
  for (int n = 0; n < list.size(); ++n) {
    if (const absl::Status status = check(list[n]); !status.ok())
      return WithContext(absl::StrCat(what, " ", n), status);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckLimits(const v1::RunRequest& request, const Limits& limits) {
  GATHERD_RETURN_IF_ERROR(CheckLimit("inputs", request.inputs_size(),
                                     limits.inputs, "--max-inputs"));
  if (const absl::Status status = CheckLimit("steps", request.steps_size(),
                                             limits.steps, "--max-steps");
      !status.ok()) {
    return WithContext(absl::StrCat("step ", limits.steps), status);
  }
  GATHERD_RETURN_IF_ERROR(CheckLimit("outputs", request.outputs_size(),
                                     limits.outputs, "--max-outputs"));
  GATHERD_RETURN_IF_ERROR(
      CheckEach("input", request.inputs(), [&](const v1::Input& input) {
        const int rank = std::max(input.tensor().shape_size(),
                                  input.streamed().shape_size());
        return CheckLimit("dims", rank, limits.rank, "--max-rank");
      }));
  GATHERD_RETURN_IF_ERROR(
      CheckEach("step", request.steps(), [&](const v1::Step& step) {
        return CheckLimit("key items", step.index().key_size(),
                          limits.key_items, "--max-key-items");
      }));
  return CheckEach("output", request.outputs(), [&](const v1::Output& output) {
    return CheckLimit("bytes in the name", std::ssize(output.store().name()),
                      limits.name_size, "--max-name-size");
  });
}

}  // namespace gatherd
