// How the inner loops write their output. Highway includes this once per
// instruction set, which the guard's toggle allows.

#if defined(GATHERD_KERNELS_CPU_STORES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GATHERD_KERNELS_CPU_STORES_INL_H_
#undef GATHERD_KERNELS_CPU_STORES_INL_H_
#else
#define GATHERD_KERNELS_CPU_STORES_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/copy.h"
#include "hwy/highway.h"
#include "kernels/cpu/stores.h"

HWY_BEFORE_NAMESPACE();
namespace gatherd::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr int64_t kLine = 64;  // Of the cache.
inline constexpr int64_t kStageBytes = 2048;

HWY_INLINE uint8_t* Bytes(std::byte* bytes) {
  return reinterpret_cast<uint8_t*>(bytes);
}
HWY_INLINE const uint8_t* Bytes(const std::byte* bytes) {
  return reinterpret_cast<const uint8_t*>(bytes);
}

// The bytes up to the next cache line.
HWY_INLINE int64_t ToNextLine(const uint8_t* at) {
  return -reinterpret_cast<intptr_t>(at) & (kLine - 1);
}

template <int64_t kSize>
HWY_INLINE void MoveFixed(const uint8_t* HWY_RESTRICT from,
                          uint8_t* HWY_RESTRICT to) {
  if constexpr (kSize <= 8) {
    std::memcpy(to, from, kSize);
  } else {
    const hn::CappedTag<uint8_t, kSize> d;
    for (int64_t k = 0; k < kSize; k += hn::Lanes(d))
      hn::StoreU(hn::LoadU(d, from + k), d, to + k);
  }
}

HWY_INLINE void StreamLine(const uint8_t* HWY_RESTRICT from,
                           uint8_t* HWY_RESTRICT to) {
  const hn::CappedTag<uint8_t, kLine> d;
  for (size_t k = 0; k < kLine; k += hn::Lanes(d))
    hn::Stream(hn::LoadU(d, from + k), d, to + k);
}

// Copies `size` bytes, or with `advance` 0 repeats one line of them. Only whole
// cache lines can be streamed.
HWY_INLINE void Stream(const uint8_t* from, int64_t advance, int64_t size,
                       uint8_t* to) {
  int64_t at = std::min(ToNextLine(to), size);
  if (at > 0) std::memcpy(to, from, at);
  for (; at + kLine <= size; at += kLine)
    StreamLine(from + at * advance, to + at);
  if (at < size) std::memcpy(to + at, from + at * advance, size - at);
}

HWY_INLINE void Copy(const uint8_t* from, int64_t size, Stores stores,
                     uint8_t* to) {
  if (stores == Stores::kStreaming) {
    Stream(from, /*advance=*/1, size, to);
  } else {
    CopyBytes(from, size, to);
  }
}

HWY_INLINE void Clear(int64_t size, Stores stores, uint8_t* to) {
  static constexpr std::array<uint8_t, kLine> kZeros{};
  if (stores == Stores::kStreaming) {
    Stream(kZeros.data(), /*advance=*/0, size, to);
  } else {
    std::memset(to, 0, size);
  }
}

// Collects small writes in the L1 cache and passes them on in whole lines.
template <int64_t kRoom = kStageBytes>
class Stage {
 public:
  Stage(Stores stores, uint8_t* out) : stores_(stores), out_(out) {}
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  ~Stage() { Copy(bytes_.data(), size_, stores_, out_); }

  // Has room for kRoom bytes, and a vector more.
  uint8_t* end() { return bytes_.data() + size_; }

  HWY_INLINE void Commit(int64_t size) {
    size_ += size;
    if (size_ < kStageBytes / 2) return;
    const uint8_t* const from = bytes_.data();
    uint8_t* const to = out_;
    const int64_t last = size_ - kLine;
    int64_t at = ToNextLine(to);
    if (at > 0) std::memcpy(to, from, at);
    if (stores_ == Stores::kStreaming) {
      for (; at <= last; at += kLine) StreamLine(from + at, to + at);
    } else {
      for (; at <= last; at += kLine) MoveFixed<kLine>(from + at, to + at);
    }
    MoveFixed<kLine>(from + at, bytes_.data());
    out_ += at;
    size_ -= at;
  }

 private:
  alignas(kLine) std::array<uint8_t, kStageBytes / 2 + kRoom + kLine> bytes_;
  int64_t size_ = 0;
  const Stores stores_;
  uint8_t* out_;
};

// Into the L2 cache, which tracks far more misses at once than the L1 does.
HWY_INLINE void Prefetch(const uint8_t* at) {
  __builtin_prefetch(at, /*rw=*/0, /*locality=*/2);
}

}  // namespace gatherd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // GATHERD_KERNELS_CPU_STORES_INL_H_
