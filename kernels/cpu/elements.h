// How elements are widened for arithmetic, and narrowed again.

#ifndef GATHERD_KERNELS_CPU_ELEMENTS_H_
#define GATHERD_KERNELS_CPU_ELEMENTS_H_

#include <bit>
#include <cstdint>

namespace gatherd::cpu {

// Elements that are stored as a `Narrow`, and computed as a `Wide`.
template <typename Narrow, typename Wide>
struct Plain {
  using Stored = Narrow;
  using Computed = Wide;
  [[gnu::always_inline]] static Wide Load(Narrow value) {
    return static_cast<Wide>(value);
  }
  [[gnu::always_inline]] static Narrow Store(Wide value) {
    return static_cast<Narrow>(value);
  }
};

using Float16 = Plain<_Float16, float>;

struct Bfloat16 : Plain<uint16_t, float> {
  [[gnu::always_inline]] static float Load(uint16_t value) {
    return std::bit_cast<float>(uint32_t{value} << 16);
  }
  [[gnu::always_inline]] static uint16_t Store(float value) {
    constexpr uint32_t kInfinity = 0x7F800000;
    constexpr uint16_t kNan = 0x7FC0;
    const auto bits = std::bit_cast<uint32_t>(value);
    const uint16_t rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    return (bits & 0x7FFFFFFF) > kInfinity ? kNan : rounded;
  }
};

}  // namespace gatherd::cpu

#endif  // GATHERD_KERNELS_CPU_ELEMENTS_H_
