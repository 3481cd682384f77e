#include "kernels/cpu/compress.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <type_traits>

// Highway compiles the code below once per instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/compress.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "kernels/cpu/stores-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gatherd::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kWordSize = Mask::kWordSize;

// For each byte of a mask, the lanes that it keeps if an element has kLanes.
// Highway 1.0 has such tables, but copies one to the stack for every vector.
template <size_t kLanes>
constexpr auto kKeptLanes = [] {
  std::array<std::array<uint8_t, 8 * kLanes>, 256> table{};
  for (size_t bits = 0; bits < table.size(); ++bits) {
    for (size_t lane = 0, kept = 0; lane < 8 * kLanes; ++lane) {
      if ((bits >> lane / kLanes & 1) != 0) table[bits][kept++] = lane;
    }
  }
  return table;
}();

// Shuffles move lanes of one byte or of four.
template <typename T>
using Lane = std::conditional_t<sizeof(T) < 4, uint8_t, uint32_t>;
template <typename T>
constexpr size_t kLanesOf = sizeof(T) < 4 ? sizeof(T) : sizeof(T) / 4;
template <typename T>
using Group = hn::CappedTag<Lane<T>, 8 * kLanesOf<T>>;

// Reads all 64 elements, and writes up to a vector past those that it keeps.
template <typename T>
HWY_INLINE void CompressWord(const T* HWY_RESTRICT in, uint64_t bits,
                             uint8_t* HWY_RESTRICT out) {
  const Group<T> d;
  const hn::Rebind<uint8_t, Group<T>> d8;
  const size_t count = hn::Lanes(d) / kLanesOf<T>;
  for (size_t k = 0; k < kWordSize; k += count, bits >>= count) {
    const uint64_t part = bits & ((1U << count) - 1);
    const auto picks = hn::LoadU(d8, kKeptLanes<kLanesOf<T>>[part].data());
    auto lanes = hn::LoadU(d, reinterpret_cast<const Lane<T>*>(in + k));
    if constexpr (sizeof(T) < 4) {
      lanes = hn::TableLookupBytes(lanes, picks);
    } else {
      lanes = hn::TableLookupLanes(
          lanes, hn::IndicesFromVec(d, hn::PromoteTo(d, picks)));
    }
    hn::StoreU(lanes, d, reinterpret_cast<Lane<T>*>(out));
    out += std::popcount(part) * sizeof(T);
  }
}

template <typename T>
void CompressAs(const std::byte* source, const uint64_t* words, Range span,
                Stage<>& stage) {
  const auto* in = reinterpret_cast<const T*>(source);
  for (int64_t at = span.begin; at < span.end;) {
    const int64_t skip = at % kWordSize;
    const int64_t count = std::min(kWordSize - skip, span.end - at);
    const uint64_t bits =
        words[at / kWordSize] >> skip & ~uint64_t{0} >> (kWordSize - count);
    uint8_t* out = stage.end();
    if (count == kWordSize && hn::Lanes(Group<T>()) > 1) {
      CompressWord(in + at, bits, out);
    } else {
      for (uint64_t rest = bits; rest != 0; rest &= rest - 1, out += sizeof(T))
        std::memcpy(out, in + at + std::countr_zero(rest), sizeof(T));
    }
    stage.Commit(std::popcount(bits) * sizeof(T));
    at += count;
  }
}

void CompressElements(const std::byte* source, const uint64_t* words,
                      Range span, int64_t width, Stores stores,
                      std::byte* out) {
  Stage stage(stores, Bytes(out));
  if (width == 1) CompressAs<uint8_t>(source, words, span, stage);
  if (width == 2) CompressAs<uint16_t>(source, words, span, stage);
  if (width == 4) CompressAs<uint32_t>(source, words, span, stage);
  if (width == 8) CompressAs<uint64_t>(source, words, span, stage);
}

}  // namespace
}  // namespace gatherd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gatherd::cpu {

HWY_EXPORT(CompressElements);

void Compress(const std::byte* source, const Mask& mask, Range span,
              int64_t width, Stores stores, std::byte* out) {
  HWY_DYNAMIC_DISPATCH(CompressElements)
  (source, mask.words().data(), span, width, stores, out);
}

}  // namespace gatherd::cpu
#endif  // HWY_ONCE
