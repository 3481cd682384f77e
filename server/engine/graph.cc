#include "server/engine/graph.h"

#include <cstddef>

namespace gatherd {

std::vector<Uses> CountUses(const v1::RunRequest& request) {
  std::vector<Uses> uses(request.inputs_size() + request.steps_size());
  size_t defined = request.inputs_size();
  const auto count = [&](uint32_t value, bool as_index) {
    if (value >= defined) return;
    ++uses[value].count;
    uses[value].as_index |= as_index;
  };
  for (const v1::Step& step : request.steps()) {
    count(step.data(), /*as_index=*/false);
    ForEachIndex(step,
                 [&](uint32_t value) { count(value, /*as_index=*/true); });
    ++defined;
  }
  for (const v1::Output& output : request.outputs())
    count(output.value(), /*as_index=*/false);
  return uses;
}

void ForEachIndex(const v1::Step& step,
                  absl::FunctionRef<void(uint32_t)> visit) {
  if (step.has_index_select()) visit(step.index_select().index());
  for (const v1::KeyItem& item : step.index().key()) {
    if (item.has_array()) visit(item.array());
  }
}

}  // namespace gatherd
