// The rules of embedding_bag, which are PyTorch's under both conventions.

#include <optional>
#include <span>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "kernels/plan/key.h"
#include "kernels/plan/ops.h"

namespace gatherd {
namespace {

using Bags = BasicBags<Tensor>;

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

absl::Status CheckTable(const TensorType& table, const Bags& bags) {
  if (Rank(table.shape) != 2) {
    return Invalid("the table has shape ", FormatShape(table.shape),
                   ", but its rank must be 2");
  }
  if (!CanPool(table.dtype)) {
    return Invalid("the table has dtype ", NameOf(table.dtype),
                   ", but must be float16, bfloat16, float32 or float64");
  }
  const int64_t rows = table.shape[0];
  if (!bags.padding_idx ||
      (*bags.padding_idx >= -rows && *bags.padding_idx < rows))
    return absl::OkStatus();
  return Invalid("padding_idx is ", *bags.padding_idx, ", but the table has ",
                 rows, " rows");
}

absl::Status CheckIndicesAndOffsets(const Bags& bags) {
  for (const auto& [name, array] :
       {std::pair("indices", &bags.indices),
        std::pair("offsets", bags.offsets ? &*bags.offsets : nullptr)}) {
    if (array == nullptr || IsInteger(array->dtype())) continue;
    return InvalidKeyError(absl::StrCat(name, " has dtype ",
                                        NameOf(array->dtype()),
                                        ", but must hold integers"));
  }
  if (Rank(bags.indices.shape()) != (bags.offsets ? 1 : 2)) {
    return Invalid("indices has shape ", FormatShape(bags.indices.shape()),
                   ", but its rank must be 1 with offsets, or 2 without them");
  }
  if (!bags.offsets) return absl::OkStatus();
  if (Rank(bags.offsets->shape()) != 1) {
    return Invalid("offsets has shape ", FormatShape(bags.offsets->shape()),
                   ", but its rank must be 1");
  }
  if (bags.include_last_offset && bags.offsets->shape()[0] == 0)
    return Invalid(
        "offsets is empty, but include_last_offset needs at least one");
  return absl::OkStatus();
}

absl::Status CheckWeights(const Bags& bags, DType dtype) {
  if (!bags.per_sample_weights) return absl::OkStatus();
  const Tensor& weights = *bags.per_sample_weights;
  if (bags.mode != BagMode::kSum) {
    return Invalid("mode is ", NameOf(bags.mode),
                   ", but must be sum with per_sample_weights");
  }
  if (weights.dtype() != dtype) {
    return Invalid("per_sample_weights has dtype ", NameOf(weights.dtype()),
                   ", but must have the table's, ", NameOf(dtype));
  }
  if (weights.shape() == bags.indices.shape()) return absl::OkStatus();
  return Invalid("per_sample_weights has shape ", FormatShape(weights.shape()),
                 ", but must have that of indices, ",
                 FormatShape(bags.indices.shape()));
}

int64_t CountBags(const Bags& bags) {
  if (!bags.offsets) return bags.indices.shape()[0];
  return bags.offsets->shape()[0] - (bags.include_last_offset ? 1 : 0);
}

// `starts` has the offsets up to the bad one, number `n`.
absl::Status BadOffset(const Tensor& offsets, std::span<const int64_t> starts,
                       int64_t n, int64_t indices) {
  const bool wrapped = offsets.dtype() == DType::kUint64 && starts[n] < 0;
  const std::string subject =
      absl::StrCat("offsets[", n, "] is ",
                   wrapped ? absl::StrCat(static_cast<uint64_t>(starts[n]))
                           : absl::StrCat(starts[n]));
  if (n == 0) return Invalid(subject, ", but must be 0");
  if (wrapped || starts[n] > indices)
    return Invalid(subject, ", but there are only ", indices, " indices");
  return Invalid(subject, ", but must be at least the one before, ",
                 starts[n - 1]);
}

absl::Status FindStarts(const Bags& bags, std::span<int64_t> starts) {
  const Shape& indices = bags.indices.shape();
  if (!bags.offsets) {
    for (int64_t bag = 0; int64_t& start : starts) start = bag++ * indices[1];
    return absl::OkStatus();
  }
  const int64_t count = bags.offsets->shape()[0];
  starts.back() = count > 0 ? indices[0] : 0;
  for (int64_t n = 0; n < count; ++n) {
    // A client may be writing to the offsets, so only the copy is judged.
    starts[n] = IntegerAt(*bags.offsets, n);
    if (n == 0 ? starts[0] != 0
               : starts[n] < starts[n - 1] || starts[n] > indices[0])
      return BadOffset(*bags.offsets, starts, n, indices[0]);
  }
  return absl::OkStatus();
}

// Those after the last bag may hold any value.
absl::StatusOr<Table> CheckUsedIndices(const Tensor& indices, int64_t used,
                                       int64_t table_rows,
                                       const MemoryPool& pool,
                                       IndexBound* bound) {
  const IndexedAxis axis{
      .size = table_rows,
      .wraps = false,
      .name = "indices",
      .why_no_wrap = "a bag's indices do not count from the end"};
  if (used == ElementCount(indices.shape()))
    return CheckIndices(indices, axis, pool, bound);
  const TensorType front{indices.dtype(), {used}};
  return CheckIndices({front, indices.buffer.Part(0, front.byte_size())}, axis,
                      pool);
}

// Copies one of `entries` for each id that is not `padding`.
template <typename Entry>
void CopyKept(const Table& ids, int64_t padding, const Buffer& entries,
              const Buffer& kept) {
  const auto* from = reinterpret_cast<const Entry*>(entries.data());
  auto* to = reinterpret_cast<Entry*>(kept.data());
  ids.Visit([&](const auto* id) {
    for (int64_t n = 0, count = ids.size(); n < count; ++n) {
      *to = from[n];
      to += id[n] != padding ? 1 : 0;
    }
  });
}

absl::StatusOr<Buffer> WithoutPadding(const Table& ids, int64_t padding,
                                      const Buffer& entries, int64_t width,
                                      int64_t kept_count,
                                      const MemoryPool& pool) {
  // CopyKept may write one more, which spares it a branch.
  GATHERD_ASSIGN_OR_RETURN(const Buffer kept,
                           pool.Allocate((kept_count + 1) * width));
  if (width == 2) CopyKept<uint16_t>(ids, padding, entries, kept);
  if (width == 4) CopyKept<uint32_t>(ids, padding, entries, kept);
  if (width == 8) CopyKept<uint64_t>(ids, padding, entries, kept);
  return kept.Part(0, kept_count * width);
}

// Takes the padding out of the bags, so that no kernel needs to know of it.
absl::Status RemovePadding(int64_t padding, DType dtype, const MemoryPool& pool,
                           std::span<int64_t> starts, Table& ids,
                           Pooling& pooling) {
  pooling.rows = ids.Visit([&](const auto* id) {
    int64_t kept = 0;
    for (int64_t n = 0; int64_t& start : starts) {
      for (const int64_t end = start; n < end; ++n)
        kept += id[n] != padding ? 1 : 0;
      start = kept;
    }
    return kept;
  });
  if (pooling.rows == ids.size()) return absl::OkStatus();
  if (pooling.weights) {
    GATHERD_ASSIGN_OR_RETURN(
        pooling.weights, WithoutPadding(ids, padding, *pooling.weights,
                                        WidthOf(dtype), pooling.rows, pool));
  }
  GATHERD_ASSIGN_OR_RETURN(
      ids.buffer, WithoutPadding(ids, padding, ids.buffer, ids.entry_width(),
                                 pooling.rows, pool));
  return absl::OkStatus();
}

Selection SelectRows(Table ids, int64_t columns) {
  Selection rows{{ids.size(), columns}, {}};
  rows.coordinates.reserve(2);
  rows.coordinates.push_back({{.strides = {0, 0}}});
  rows.coordinates.push_back({{.strides = {0, 1}}});
  rows.coordinates.front().lookups.push_back(
      {std::move(ids), {.strides = {1, 0}}});
  return rows;
}

}  // namespace

Fused PlanEmbeddingBag(const Plan& input, const Bags& bags,
                       const MemoryPool& pool, IndexBound* bound) {
  const auto& [dtype, table] = input.type;
  GATHERD_RETURN_IF_ERROR(CheckTable(input.type, bags));
  GATHERD_RETURN_IF_ERROR(CheckIndicesAndOffsets(bags));
  GATHERD_RETURN_IF_ERROR(CheckWeights(bags, dtype));
  TensorType type{dtype, {CountBags(bags), table[1]}};
  GATHERD_ASSIGN_OR_RETURN(const int64_t bytes,
                           CheckedByteSize(dtype, type.shape));

  GATHERD_ASSIGN_OR_RETURN(
      const Tensor bounds,
      Tensor::Allocate({DType::kInt64, {type.shape[0] + 1}}, pool));
  const std::span starts = bounds.values<int64_t>();
  GATHERD_RETURN_IF_ERROR(FindStarts(bags, starts));
  Pooling pooling{bags.mode, starts.back(), bounds.buffer};
  if (bags.per_sample_weights)
    pooling.weights = bags.per_sample_weights->buffer;
  GATHERD_ASSIGN_OR_RETURN(
      Table ids,
      CheckUsedIndices(bags.indices, pooling.rows, table[0], pool, bound));
  if (bytes == 0) return Plan::Identity(std::move(type));
  if (bags.padding_idx) {
    const int64_t padding = (*bags.padding_idx + table[0]) % table[0];
    GATHERD_RETURN_IF_ERROR(
        RemovePadding(padding, dtype, pool, starts, ids, pooling));
  }

  GATHERD_ASSIGN_OR_RETURN(
      std::optional<Plan> plan,
      Compose(input, SelectRows(std::move(ids), table[1]), pool));
  if (plan) {
    plan->type = std::move(type);
    plan->pooling = std::move(pooling);
  }
  return plan;
}

}  // namespace gatherd
