#include "server/engine/step.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "kernels/plan/ops.h"
#include "proto/wire/convert.h"

namespace gatherd {
namespace {

Slice ReadSlice(const v1::Slice& message) {
  Slice slice;
  if (message.has_start()) slice.start = message.start();
  if (message.has_stop()) slice.stop = message.stop();
  if (message.has_step()) slice.step = message.step();
  return slice;
}

absl::StatusOr<std::vector<TensorKeyItem>> ReadKey(
    const v1::Index& index, std::span<const Value> values) {
  std::vector<TensorKeyItem> key;
  key.reserve(index.key_size());
  for (const v1::KeyItem& item : index.key()) {
    switch (item.item_case()) {
      case v1::KeyItem::kInteger:
        key.emplace_back(item.integer());
        break;
      case v1::KeyItem::kSlice:
        key.emplace_back(ReadSlice(item.slice()));
        break;
      case v1::KeyItem::kNewAxis:
        key.emplace_back(NewAxis());
        break;
      case v1::KeyItem::kEllipsis:
        key.emplace_back(Ellipsis());
        break;
      case v1::KeyItem::kFlag:
        key.emplace_back(item.flag());
        break;
      case v1::KeyItem::kArray:
        key.emplace_back(values[item.array()].tensor());
        break;
      case v1::KeyItem::ITEM_NOT_SET:
        return InvalidKeyError(absl::StrCat(
            "key[", key.size(), "] is empty, but needs one of its fields"));
    }
  }
  return key;
}

}  // namespace

absl::string_view OpName(const v1::Step& step) {
  switch (step.op_case()) {
    case v1::Step::kIndex:
      return "index";
    case v1::Step::kIndexSelect:
      return "index_select";
    case v1::Step::kTril:
      return "tril";
    case v1::Step::kTriu:
      return "triu";
    case v1::Step::OP_NOT_SET:
      break;
  }
  return "unknown op";
}

Fused PlanStep(const v1::Step& step, std::span<const Value> values,
               const MemoryPool& pool) {
  if (!v1::Convention_IsValid(step.convention())) {
    return absl::InvalidArgumentError(
        absl::StrCat("convention is ", int{step.convention()},
                     ", but must be NumPy's (1) or PyTorch's (2)"));
  }
  const Convention convention = step.conventions_must_agree()
                                    ? Convention::kBoth
                                    : wire::ReadConvention(step.convention());
  const Plan& input = values[step.data()].plan();
  switch (step.op_case()) {
    case v1::Step::kIndex: {
      GATHERD_ASSIGN_OR_RETURN(const std::vector<TensorKeyItem> key,
                               ReadKey(step.index(), values));
      return PlanIndex(input, key, convention, pool);
    }
    case v1::Step::kIndexSelect:
      return PlanIndexSelect(input, step.index_select().dim(),
                             values[step.index_select().index()].tensor(),
                             convention, pool);
    case v1::Step::kTril:
      return PlanTriangle(input, Triangle::kLower, step.tril().diagonal(),
                          pool);
    case v1::Step::kTriu:
      return PlanTriangle(input, Triangle::kUpper, step.triu().diagonal(),
                          pool);
    case v1::Step::OP_NOT_SET:
      break;
  }
  return absl::InvalidArgumentError(
      "the step needs index, index_select, tril or triu");
}

}  // namespace gatherd
