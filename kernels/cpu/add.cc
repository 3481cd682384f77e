#include "kernels/cpu/add.h"

#include <type_traits>
#include <variant>

#include "kernels/cpu/elements.h"

// Highway compiles the code below once per instruction set; the loops are
// written for the compiler to vectorise.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/add.cc"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gatherd::cpu::HWY_NAMESPACE {
namespace {

struct Bool : Plain<uint8_t, uint64_t> {
  static HWY_INLINE uint64_t Load(uint8_t value) { return value != 0 ? 1 : 0; }
  static HWY_INLINE uint8_t Store(uint64_t value) { return value != 0 ? 1 : 0; }
};

template <typename Element>
void Add(const std::byte* from, int64_t size, const Alpha& alpha,
         std::byte* to) {
  using Stored = Element::Stored;
  using Computed = Element::Computed;
  const auto* const integer = std::get_if<int64_t>(&alpha);
  auto factor = integer != nullptr
                    ? static_cast<Computed>(*integer)
                    : static_cast<Computed>(std::get<double>(alpha));
  if constexpr (std::is_same_v<Element, Bool>) factor = factor != 0 ? 1 : 0;
  const auto* HWY_RESTRICT in = reinterpret_cast<const Stored*>(from);
  auto* HWY_RESTRICT out = reinterpret_cast<Stored*>(to);
  const int64_t count = size / int64_t{sizeof(Stored)};
  for (int64_t n = 0; n < count; ++n)
    out[n] =
        Element::Store(Element::Load(out[n]) + factor * Element::Load(in[n]));
}

AddFunction AddFor(DType dtype) {
  switch (dtype) {
    case DType::kBool:
      return Add<Bool>;
    case DType::kInt8:
    case DType::kUint8:
      return Add<Plain<uint8_t, uint32_t>>;
    case DType::kInt16:
    case DType::kUint16:
      return Add<Plain<uint16_t, uint32_t>>;
    case DType::kInt32:
    case DType::kUint32:
      return Add<Plain<uint32_t, uint32_t>>;
    case DType::kInt64:
    case DType::kUint64:
      return Add<Plain<uint64_t, uint64_t>>;
    case DType::kFloat16:
      return Add<Float16>;
    case DType::kBfloat16:
      return Add<Bfloat16>;
    case DType::kFloat32:
    case DType::kComplex64:
      return Add<Plain<float, float>>;
    default:
      return Add<Plain<double, double>>;
  }
}

}  // namespace
}  // namespace gatherd::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gatherd::cpu {

HWY_EXPORT(AddFor);

AddFunction ChooseAdd(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(AddFor)(dtype);
}

}  // namespace gatherd::cpu
#endif  // HWY_ONCE
