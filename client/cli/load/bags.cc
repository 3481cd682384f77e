#include "client/cli/load/bags.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <type_traits>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "client/cli/operands.h"

namespace gatherd::cli {
namespace {

// Calls `visit` with a zero of the C++ type that suits a table's dtype.
auto VisitFloat(DType dtype, auto visit) {
  if (dtype == DType::kFloat16) return visit(_Float16{});
  if (dtype == DType::kBfloat16) return visit(__bf16{});
  return dtype == DType::kFloat32 ? visit(float{}) : visit(double{});
}

// Reduces the table's rows `ids` to one, in the order that the server promises.
template <typename Sum>
void PoolBag(std::span<const Sum> table, std::span<const int64_t> ids,
             BagMode mode, std::vector<Sum>& pooled) {
  const auto fold = [&](Sum first, auto combine) {
    std::ranges::fill(pooled, first);
    for (const int64_t id : ids) {
      std::ranges::transform(pooled, table.subspan(id * pooled.size()),
                             pooled.begin(), combine);
    }
  };
  if (mode == BagMode::kMax) {
    fold(-INFINITY, [](Sum most, Sum next) {
      return next > most || std::isnan(next) ? next : most;
    });
    return;
  }
  fold(0, std::plus());
  if (mode == BagMode::kSum) return;
  for (Sum& sum : pooled) sum /= static_cast<Sum>(ids.size());
}

// Tells zeros apart by their signs, but not NaNs by their payloads.
bool IsSameFloat(double a, double b) {
  return a == b ? std::signbit(a) == std::signbit(b)
                : std::isnan(a) && std::isnan(b);
}

}  // namespace

bool BagChecker::Takes(const TensorType& table) {
  return Rank(table.shape) == 2 && CanPool(table.dtype);
}

absl::StatusOr<BagChecker> BagChecker::For(const Tensor& table) {
  if (WidthOf(table.dtype()) > 2) return BagChecker(table);
  GATHERD_ASSIGN_OR_RETURN(Tensor wide,
                           NewTensor({DType::kFloat32, table.shape()}));
  VisitFloat(table.dtype(), [&]<typename Float>(Float /*type*/) {
    std::ranges::transform(table.values<Float>(), wide.values<float>().begin(),
                           [](Float x) { return static_cast<float>(x); });
  });
  return BagChecker(std::move(wide));
}

absl::Status BagChecker::Check(const Tensor& result,
                               std::span<const int64_t> ids,
                               std::span<const int64_t> offsets,
                               BagMode mode) const {
  return VisitFloat(result.dtype(), [&]<typename Float>(Float /*type*/) {
    using Sum = std::conditional_t<sizeof(Float) == 8, double, float>;
    const auto is_rounded = [](Float got, Sum sum) {
      return IsSameFloat(static_cast<Sum>(got),
                         static_cast<Sum>(static_cast<Float>(sum)));
    };
    std::vector<Sum> pooled(table_.shape()[1]);
    for (size_t bag = 0; bag < offsets.size(); ++bag) {
      const size_t end =
          bag + 1 < offsets.size() ? offsets[bag + 1] : ids.size();
      const auto members = ids.first(end).subspan(offsets[bag]);
      PoolBag<Sum>(table_.values<Sum>(), members, mode, pooled);
      const auto row =
          result.values<Float>().subspan(bag * pooled.size(), pooled.size());
      if (std::ranges::equal(row, pooled, is_rounded)) continue;
      return absl::DataLossError(
          absl::StrCat("row ", bag, " of the result is not the ", NameOf(mode),
                       " of its bag, which starts with row ", members.front(),
                       " of the table"));
    }
    return absl::OkStatus();
  });
}

}  // namespace gatherd::cli
