#ifndef GATHERD_KERNELS_PLAN_MASK_H_
#define GATHERD_KERNELS_PLAN_MASK_H_

#include <cstdint>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "kernels/tensor/buffer.h"

namespace gatherd {

// A boolean index, flattened into bits, with a running count per block so that
// true cell number n is found without reading the cells before its block.
// Immutable.
class Mask {
 public:
  // In cells.
  static constexpr int64_t kWordSize = 64;
  static constexpr int64_t kBlockSize = 4096;

  // Any non-zero byte is true. The mask is a copy, so `cells` may lie in memory
  // that a client can still write to.
  static absl::StatusOr<Mask> Count(const Buffer& cells,
                                    const MemoryPool& pool);

  // Puts a mask together again from word_buffer() and count_buffer().
  Mask(Buffer words, Buffer counts)
      : words_(std::move(words)), counts_(std::move(counts)) {}

  // Cell n is bit n % 64 of word n / 64. Bits past the last cell are clear.
  std::span<const uint64_t> words() const {
    return {reinterpret_cast<const uint64_t*>(words_.data()),
            words_.bytes().size() / sizeof(uint64_t)};
  }

  // Entry b is the number of true cells before block b; the last is the total.
  std::span<const int64_t> counts() const {
    return {reinterpret_cast<const int64_t*>(counts_.data()),
            counts_.bytes().size() / sizeof(int64_t)};
  }

  const Buffer& word_buffer() const { return words_; }
  const Buffer& count_buffer() const { return counts_; }

  int64_t true_count() const { return counts().back(); }

  // The block that holds true cell number `n`, which must exist.
  int64_t BlockOf(int64_t n) const;

  // The position of true cell number `n`, which must exist.
  int64_t Find(int64_t n) const;

  // Fills `positions` with those of the true cells from number `first` on.
  void Find(int64_t first, std::span<int64_t> positions) const;

  // The positions of all true cells, as int64_t.
  absl::StatusOr<Buffer> Expand(const MemoryPool& pool) const;

 private:
  Buffer words_;
  Buffer counts_;
};

}  // namespace gatherd

#endif  // GATHERD_KERNELS_PLAN_MASK_H_
