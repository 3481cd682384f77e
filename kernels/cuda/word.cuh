// Sixteen bytes in registers: the most that a thread loads or stores at once.

#ifndef GATHERD_KERNELS_CUDA_WORD_CUH_
#define GATHERD_KERNELS_CUDA_WORD_CUH_

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "kernels/cuda/kernels.h"

namespace gatherd::cuda {

struct alignas(kWordBytes) Word {
  uint64_t low;
  uint64_t high;
};

// Ones in the bytes below `count`, which may be any number.
__device__ __forceinline__ uint64_t BytesBelow(int count) {
  if (count <= 0) return 0;
  return count >= 8 ? ~uint64_t{0} : (uint64_t{1} << (8 * count)) - 1;
}

// The eight bytes from byte `skip` of `low` on, where `skip` is below 8.
__device__ __forceinline__ uint64_t Funnel(uint64_t low, uint64_t high,
                                           int skip) {
  return (low >> (8 * skip)) | (high << 1 << (63 - 8 * skip));
}

// Returns bytes [begin, end) of the word at `offset`, and zeros around them.
// `offset` may have any alignment, and may have wrapped below 0: only aligned
// words that hold a wanted byte are read.
template <typename Index>
__device__ __forceinline__ Word LoadBytes(const Word* source, Index offset,
                                          int begin, int end) {
  const int skew = static_cast<int>(offset % kWordBytes);
  Word word{};
  if (skew + begin < kWordBytes) word = source[offset / kWordBytes];
  if (skew != 0) {
    Word next{};
    if (skew + end > kWordBytes)
      next = source[(offset + kWordBytes) / kWordBytes];
    const uint64_t first = skew < 8 ? word.low : word.high;
    const uint64_t second = skew < 8 ? word.high : next.low;
    const uint64_t third = skew < 8 ? next.low : next.high;
    word = {Funnel(first, second, skew % 8), Funnel(second, third, skew % 8)};
  }
  if (end - begin < kWordBytes) {
    word.low &= BytesBelow(end) & ~BytesBelow(begin);
    word.high &= BytesBelow(end - 8) & ~BytesBelow(begin - 8);
  }
  return word;
}

// Writes the first `count` bytes of `word`.
__device__ __forceinline__ void StoreBytes(Word word, int count, Word* out) {
  if (count == kWordBytes) {
    *out = word;
    return;
  }
  auto* bytes = reinterpret_cast<uint8_t*>(out);
  for (int i = 0; i < count; ++i) {
    bytes[i] = static_cast<uint8_t>(word.low);
    word = {Funnel(word.low, word.high, 1), word.high >> 8};
  }
}

}  // namespace gatherd::cuda

#endif  // GATHERD_KERNELS_CUDA_WORD_CUH_
