#ifndef GATHERD_KERNELS_PLAN_MASK_H_
#define GATHERD_KERNELS_PLAN_MASK_H_

#include <cstdint>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "kernels/tensor/buffer.h"

namespace gatherd {

// A boolean index, flattened, with a running count per block so that true cell
// number n is found without reading the cells before its block. Any non-zero
// byte is true. Immutable.
class Mask {
 public:
  static constexpr int64_t kBlockSize = 4096;

  static absl::StatusOr<Mask> Count(Buffer cells, const MemoryPool& pool);

  // Puts a mask together again from cells() and count_buffer().
  Mask(Buffer cells, Buffer counts)
      : cells_(std::move(cells)), counts_(std::move(counts)) {}

  const Buffer& cells() const { return cells_; }

  // Entry b is the number of true cells before block b; the last is the total.
  std::span<const int64_t> counts() const {
    return {reinterpret_cast<const int64_t*>(counts_.data()),
            counts_.bytes().size() / sizeof(int64_t)};
  }

  const Buffer& count_buffer() const { return counts_; }

  int64_t true_count() const { return counts().back(); }

  // The position of true cell number `n`, which must exist.
  int64_t Find(int64_t n) const;

  // Fills `positions` with those of the true cells from number `first` on.
  void Find(int64_t first, std::span<int64_t> positions) const;

  // The positions of all true cells, as int64_t.
  absl::StatusOr<Buffer> Expand(const MemoryPool& pool) const;

 private:
  // The block that holds true cell number `n`.
  int64_t BlockOf(int64_t n) const;

  Buffer cells_;
  Buffer counts_;
};

}  // namespace gatherd

#endif  // GATHERD_KERNELS_PLAN_MASK_H_
