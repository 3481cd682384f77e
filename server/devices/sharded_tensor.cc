#include "server/devices/sharded_tensor.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace gatherd {

Range ShardLayout::RowsOf(int shard, int64_t rows) const {
  // It is rows * n / count, which could overflow.
  const auto start = [&](int64_t n) {
    return rows / count * n + rows % count * n / count;
  };
  return {start(shard), start(shard + 1)};
}

Range ShardedTensor::ElementsOf(int shard) const {
  const Range rows = layout.RowsOf(shard, type.shape.front());
  return {rows.begin * row_length(), rows.end * row_length()};
}

absl::StatusOr<Pass> ShardedTensor::ReadOwn(
    int64_t length, std::span<const int64_t> starts) const {
  const Range own = ElementsOf(layout.own);
  for (const int64_t start : starts) {
    if (length > 0 && start >= own.begin && start <= own.end - length) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("a run has ", length, " elements from ", start,
                     " on, but must lie in [", own.begin, ", ", own.end, ")"));
  }
  return Pass{cpu,
              PlanRuns(type.dtype, starts.empty() ? 0 : length,
                       Buffer::Borrow(std::as_bytes(starts)), -own.begin),
              own_rows};
}

Plan PlanRuns(DType dtype, int64_t length, Buffer starts, int64_t shift) {
  Table table{std::move(starts)};
  const int64_t count = table.size();
  const Affine run{0, {count > 1 ? 1 : 0, 0}};
  return {{dtype, {count, length}},
          {{shift, {0, length > 1 ? 1 : 0}}, {{std::move(table), run}}}};
}

}  // namespace gatherd
