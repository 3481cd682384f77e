#include "kernels/cpu/scatter.h"

#include <algorithm>
#include <iterator>
#include <vector>

#include "base/copy.h"
#include "kernels/cpu/add.h"
#include "kernels/cpu/gather.h"
#include "kernels/plan/parallel.h"
#include "kernels/plan/runs.h"
#include "kernels/plan/sectors.h"

namespace gatherd::cpu {
namespace {

// Broadcast values are spelt out this many bytes at a time.
constexpr int64_t kPieceBytes = 256 << 10;

// Less is done before another thread has woken.
constexpr int64_t kSmallestShared = 1 << 20;

class Applier {
 public:
  Applier(const Scatter& scatter, std::span<std::byte> bytes,
          std::span<const int64_t> sectors)
      : scatter_(scatter),
        bytes_(bytes),
        sectors_(sectors),
        alpha_(scatter.alpha.value_or(1)),
        add_(scatter.alpha ? ChooseAdd(scatter.where.type.dtype) : nullptr) {}

  // Applies `range` of the values, which start at `values`, where they fall
  // within the `owned` bytes.
  void Apply(Range range, const std::byte* values, Range owned) const {
    std::vector<ByteRun> ours;
    Runs(scatter_.where).Visit(range, [&](std::span<const ByteRun> runs) {
      ours.clear();
      for (const ByteRun& run : runs) {
        const int64_t at = Place(run.source);
        const Range part{std::max(at, owned.begin),
                         std::min(at + run.size, owned.end)};
        if (part.size() > 0)
          ours.push_back(
              {run.output + part.begin - at, part.begin, part.size()});
      }
      Move(ours, values);
    });
  }

 private:
  // A run's sectors are neighbours in the packed copy too.
  int64_t Place(int64_t offset) const {
    if (sectors_.empty()) return offset;
    const auto sector =
        std::ranges::lower_bound(sectors_, offset / kSectorBytes);
    return (sector - sectors_.begin()) * kSectorBytes + offset % kSectorBytes;
  }

  void Move(std::span<const ByteRun> runs, const std::byte* values) const {
    constexpr size_t kAhead = 6;
    for (size_t n = 0; n < std::min(kAhead, runs.size()); ++n)
      Fetch(runs[n], values);
    for (size_t n = 0; n < runs.size(); ++n) {
      if (n + kAhead < runs.size()) Fetch(runs[n + kAhead], values);
      const ByteRun& run = runs[n];
      if (add_ != nullptr) {
        add_(values + run.output, run.size, alpha_, &bytes_[run.source]);
      } else {
        CopyBytes(values + run.output, run.size, &bytes_[run.source]);
      }
    }
  }

  void Fetch(const ByteRun& run, const std::byte* values) const {
    constexpr int64_t kMostBytes = 1024;  // The hardware finds the rest.
    for (int64_t at = 0; at < std::min(run.size, kMostBytes); at += 64) {
      __builtin_prefetch(&bytes_[run.source + at], /*rw=*/1);
      __builtin_prefetch(values + run.output + at);
    }
  }

  const Scatter& scatter_;
  const std::span<std::byte> bytes_;
  const std::span<const int64_t> sectors_;
  const Alpha alpha_;
  const AddFunction add_;
};

}  // namespace

void Apply(const Scatter& scatter, std::span<std::byte> bytes,
           std::span<const int64_t> sectors) {
  const Applier applier(scatter, bytes, sectors);
  const TensorType& type = scatter.where.type;
  const Range all{0, scatter.where.size()};
  const int64_t size = std::ssize(bytes);
  if (all.size() == 0) return;
  if (scatter.values.size() < type.byte_size()) {
    const int64_t piece = kPieceBytes / WidthOf(type.dtype);
    std::vector<std::byte> values(std::min(kPieceBytes, type.byte_size()));
    for (int64_t first = 0; first < all.end; first += piece) {
      const Range range{first, std::min(first + piece, all.end)};
      Gather(scatter.broadcast, scatter.values.bytes(), range, values.data());
      applier.Apply(range, values.data(), {0, size});
    }
    return;
  }
  // Each thread reads all positions and owns part of the tensor, so repeated
  // positions keep their order.
  const int64_t parts = type.byte_size() < kSmallestShared ? 1 : 4;
  const int64_t share =
      SectorsOver(0, (size - 1) / parts + 1).end * kSectorBytes;
  ParallelFor({0, parts}, /*grain=*/1, [&](Range own) {
    applier.Apply(all, scatter.values.data(),
                  {own.begin * share, own.end * share});
  });
}

}  // namespace gatherd::cpu
