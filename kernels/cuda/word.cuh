// Sixteen bytes in registers: the most that a thread loads or stores at once.

#ifndef GATHERD_KERNELS_CUDA_WORD_CUH_
#define GATHERD_KERNELS_CUDA_WORD_CUH_

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>

#include "kernels/cuda/evaluate.cuh"
#include "kernels/cuda/kernels.h"

namespace gatherd::cuda {

using Word = uint4;
static_assert(sizeof(Word) == kWordBytes);

// Some of a word's bytes, with a bit for each.
using ByteSet = uint32_t;

// `count` may be any number.
template <typename Signed>
__device__ __forceinline__ ByteSet BytesBelow(Signed count) {
  return (1U << std::min(std::max(count, Signed{0}), Signed{kWordBytes})) - 1;
}

// Sets `bytes` of `word`, which are zero, to those of `from`.
__device__ __forceinline__ void Fill(Word& word, ByteSet bytes, Word from) {
  // The product has bit b of the four at the bottom of its byte b.
  const auto mask = [bytes](int first) {
    return ((bytes >> first & 0xF) * 0x00204081 & 0x01010101) * 0xFF;
  };
  word.x |= from.x & mask(0);
  word.y |= from.y & mask(4);
  word.z |= from.z & mask(8);
  word.w |= from.w & mask(12);
}

// The word that starts at byte `skew` of `low`, and ends in `high`.
__device__ __forceinline__ Word Funnel(Word low, Word high, uint32_t skew) {
  if ((skew & 8) != 0) {
    low = {low.z, low.w, high.x, high.y};
    high = {high.z, high.w, 0, 0};
  }
  if ((skew & 4) != 0) {
    low = {low.y, low.z, low.w, high.x};
    high.x = high.y;
  }
  const uint32_t bits = 8 * skew;  // The shifts take it modulo 32.
  return {__funnelshift_r(low.x, low.y, bits),
          __funnelshift_r(low.y, low.z, bits),
          __funnelshift_r(low.z, low.w, bits),
          __funnelshift_r(low.w, high.x, bits)};
}

// Writes the first `count` bytes of `word`, or all if it has fewer.
template <typename Index>
__device__ __forceinline__ void StoreBytes(Word word, Index count, Word* out) {
  if (count >= kWordBytes) {
    __stcs(out, word);
    return;
  }
  GATHERD_SHORT_LOOP
  for (Index i = 0; i < count; ++i) {
    reinterpret_cast<uint8_t*>(out)[i] = static_cast<uint8_t>(word.x);
    word = Funnel(word, Word{}, 1);
  }
}

}  // namespace gatherd::cuda

#endif  // GATHERD_KERNELS_CUDA_WORD_CUH_
