#include "client/cli/load/versions.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"

namespace gatherd::cli {
namespace {

// An element's bits are its position, counted from 1, plus kVersionStep for
// each version. So a row in the wrong place seems to have a far-off version.
constexpr uint32_t kVersionStep = 0x0E8B2F51;
constexpr uint32_t kInverseStep = 0x9E3779B1;
static_assert(kVersionStep * kInverseStep == 1);

uint32_t BitsOf(int64_t position, uint32_t version) {
  return static_cast<uint32_t>(position + 1) + version * kVersionStep;
}

uint32_t VersionOf(int64_t position, uint32_t bits) {
  return (bits - BitsOf(position, 0)) * kInverseStep;
}

// Whether all of `elements` have the version of the first.
bool HasOneVersion(std::span<const uint32_t> elements) {
  uint32_t differences = 0;  // Without an early exit, this is vectorised.
  for (uint32_t expected = elements.front(); const uint32_t bits : elements)
    differences |= bits ^ expected++;
  return differences == 0;
}

}  // namespace

void RowVersions::Fill(int64_t position, uint32_t version,
                       std::span<uint32_t> elements) {
  std::ranges::iota(elements, BitsOf(position, version));
}

RowVersions::RowVersions(const TensorType& table)
    : row_size_(ElementCount(table.shape) / table.shape[0]),
      rows_(table.shape[0]) {}

std::vector<uint32_t> RowVersions::BeginWrite(std::span<const int64_t> ids) {
  std::vector<uint32_t> versions;
  versions.reserve(ids.size());
  {
    const MutexLock lock(mutex_);
    for (const int64_t id : ids) {
      Row& row = rows_[id];
      versions.push_back(++row.newest);
      if (row.writes_under_way++ == 0) row.first_of_burst = versions.back();
    }
  }
  std::vector<uint32_t> elements(ids.size() * row_size_);
  for (size_t i = 0; i < ids.size(); ++i) {
    Fill(ids[i] * row_size_, versions[i],
         std::span(elements).subspan(i * row_size_, row_size_));
  }
  return elements;
}

void RowVersions::EndWrite(std::span<const int64_t> ids) {
  const MutexLock lock(mutex_);
  for (const int64_t id : ids) {
    Row& row = rows_[id];
    row.oldest = row.first_of_burst;
    --row.writes_under_way;
  }
}

std::vector<uint32_t> RowVersions::Oldest(std::span<const int64_t> ids) const {
  std::vector<uint32_t> oldest(ids.size());
  std::ranges::transform(ids, oldest.begin(),
                         [&](int64_t id) { return rows_[id].oldest.load(); });
  return oldest;
}

absl::Status RowVersions::Check(const Tensor& result,
                                std::span<const int64_t> ids,
                                std::span<const uint32_t> oldest) const {
  for (size_t i = 0; i < ids.size(); ++i) {
    const auto wrong = [&](const auto&... words) {
      return absl::DataLossError(absl::StrCat("row ", i, " of the result ",
                                              words..., " row ", ids[i],
                                              " of the table"));
    };
    const auto row =
        result.values<uint32_t>().subspan(i * row_size_, row_size_);
    if (!HasOneVersion(row)) return wrong("is a torn or damaged");
    const uint32_t version = VersionOf(ids[i] * row_size_, row.front());
    // Differences stay right when the versions wrap around.
    if (version - oldest[i] <= rows_[ids[i]].newest - oldest[i]) continue;
    return wrong(version < oldest[i] ? "lacks an acknowledged write to"
                                     : "was never written to");
  }
  return absl::OkStatus();
}

}  // namespace gatherd::cli
