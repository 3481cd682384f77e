#include "kernels/plan/sectors.h"

#include <cstring>
#include <utility>

#include "base/copy.h"
#include "kernels/plan/runs.h"

namespace gatherd {
namespace {

// Sectors are mostly far apart, and each is a miss in the cache.
void FetchLater(const std::byte* tensor, std::span<const int64_t> sectors,
                size_t n) {
  constexpr size_t kAhead = 4;
  if (n + kAhead >= sectors.size()) return;
  for (int64_t at = 0; at < kSectorBytes; at += 64)
    __builtin_prefetch(tensor + sectors[n + kAhead] * kSectorBytes + at);
}

}  // namespace

void PackSectors(std::span<const std::byte> tensor,
                 std::span<const int64_t> sectors, std::byte* packed) {
  for (size_t n = 0; n < sectors.size(); ++n, packed += kSectorBytes) {
    FetchLater(tensor.data(), sectors, n);
    const std::span<const std::byte> bytes = SectorOf(tensor, sectors[n]);
    std::fill(CopyBytes(bytes.data(), bytes.size(), packed),
              packed + kSectorBytes, std::byte{0});
  }
}

void UnpackSectors(const std::byte* packed, std::span<const int64_t> sectors,
                   std::span<std::byte> tensor) {
  for (size_t n = 0; n < sectors.size(); ++n, packed += kSectorBytes) {
    FetchLater(tensor.data(), sectors, n);
    const std::span<std::byte> bytes = SectorOf(tensor, sectors[n]);
    CopyBytes(packed, bytes.size(), bytes.data());
  }
}

void SectorSet::Add(int64_t sector) {
  constexpr size_t kSlack = 1 << 16;
  if (!sectors_.empty() && sectors_.back() == sector) return;
  sectors_.push_back(sector);
  if (sectors_.size() > 2 * tidy_size_ + kSlack) Tidy();
}

void SectorSet::Add(const Plan& plan) {
  Runs(plan).Visit({0, plan.size()}, [&](std::span<const ByteRun> runs) {
    for (const ByteRun& run : runs) {
      const Range touched = SectorsOver(run.source, run.size);
      for (int64_t sector = touched.begin; sector < touched.end; ++sector)
        Add(sector);
    }
  });
}

std::vector<int64_t> SectorSet::Take() {
  Tidy();
  tidy_size_ = 0;
  return std::exchange(sectors_, {});
}

void SectorSet::Tidy() {
  if (!std::ranges::is_sorted(sectors_)) std::ranges::sort(sectors_);
  sectors_.erase(std::ranges::unique(sectors_).begin(), sectors_.end());
  tidy_size_ = sectors_.size();
}

}  // namespace gatherd
