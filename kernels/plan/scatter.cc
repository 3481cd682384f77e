#include "kernels/plan/scatter.h"

#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace gatherd {
namespace {

absl::Status CheckAddition(const TensorType& where, const Shape& values,
                           const Alpha& alpha) {
  if (IsFloat8(where.dtype)) {
    return absl::InvalidArgumentError(absl::StrCat("the tensor has dtype ",
                                                   NameOf(where.dtype),
                                                   ", which has no addition"));
  }
  if ((IsInteger(where.dtype) || where.dtype == DType::kBool) &&
      std::holds_alternative<double>(alpha)) {
    return absl::InvalidArgumentError(
        absl::StrCat("alpha is a float, but must be an integer for dtype ",
                     NameOf(where.dtype)));
  }
  if (values == where.shape || (values.empty() && where.shape == Shape{1}) ||
      (where.shape.empty() && values == Shape{1}))
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the source has shape ", FormatShape(values),
                   ", but the index selects ", FormatShape(where.shape)));
}

// As in NumPy, the values may have more axes if those have extent 1.
absl::StatusOr<Plan> Broadcast(const Shape& values, const TensorType& where) {
  const Dims own = RowMajorStrides(values);
  Dims strides(where.shape.size());
  for (int axis = 0; axis < Rank(values); ++axis) {
    if (values[axis] == 1) continue;
    const int there = axis + Rank(where.shape) - Rank(values);
    if (there < 0 || values[axis] != where.shape[there]) {
      return absl::InvalidArgumentError(
          absl::StrCat("the values have shape ", FormatShape(values),
                       ", which does not broadcast to the key's ",
                       FormatShape(where.shape)));
    }
    strides[there] = own[axis];
  }
  return Plan{where, {{.strides = std::move(strides)}}};
}

}  // namespace

absl::StatusOr<Scatter> PlanScatter(Plan where, const Tensor& values,
                                    std::optional<Alpha> alpha) {
  if (values.dtype() != where.type.dtype) {
    return absl::InvalidArgumentError(
        absl::StrCat("the values have dtype ", NameOf(values.dtype()),
                     ", but the tensor has ", NameOf(where.type.dtype),
                     "; convert them first"));
  }
  if (alpha)
    GATHERD_RETURN_IF_ERROR(CheckAddition(where.type, values.shape(), *alpha));
  GATHERD_ASSIGN_OR_RETURN(Plan broadcast,
                           Broadcast(values.shape(), where.type));
  return Scatter{std::move(where), std::move(broadcast), values.buffer, alpha};
}

}  // namespace gatherd
