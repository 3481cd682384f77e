// Element types. Only validation looks at them; kernels see their widths.

#ifndef GATHERD_KERNELS_TENSOR_DTYPE_H_
#define GATHERD_KERNELS_TENSOR_DTYPE_H_

#include <cstdint>
#include <optional>

#include "absl/strings/string_view.h"

namespace gatherd {

// The numbers are those of gatherd.v1.DataType.
enum class DType : uint8_t {
  kBool = 1,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
  kFloat8E4m3fn,
  kFloat8E5m2,
  kFloat8E4m3fnuz,
  kFloat8E5m2fnuz,
  kFloat8E8m0fnu,
};

inline constexpr DType kLastDType = DType::kFloat8E8m0fnu;

// The size of one element, in bytes.
int64_t WidthOf(DType dtype);

// The name that NumPy and PyTorch share, such as "float32".
absl::string_view NameOf(DType dtype);

std::optional<DType> DTypeNumbered(int number);

constexpr bool IsInteger(DType dtype) {
  return dtype >= DType::kInt8 && dtype <= DType::kUint64;
}

constexpr bool IsFloat8(DType dtype) {
  return dtype >= DType::kFloat8E4m3fn && dtype <= DType::kFloat8E8m0fnu;
}

// The dtype of a built-in C++ type.
template <typename T>
constexpr DType DTypeOf() = delete;
// clang-format off
template <> constexpr DType DTypeOf<bool>() { return DType::kBool; }
template <> constexpr DType DTypeOf<int8_t>() { return DType::kInt8; }
template <> constexpr DType DTypeOf<int16_t>() { return DType::kInt16; }
template <> constexpr DType DTypeOf<int32_t>() { return DType::kInt32; }
template <> constexpr DType DTypeOf<int64_t>() { return DType::kInt64; }
template <> constexpr DType DTypeOf<uint8_t>() { return DType::kUint8; }
template <> constexpr DType DTypeOf<uint16_t>() { return DType::kUint16; }
template <> constexpr DType DTypeOf<uint32_t>() { return DType::kUint32; }
template <> constexpr DType DTypeOf<uint64_t>() { return DType::kUint64; }
template <> constexpr DType DTypeOf<float>() { return DType::kFloat32; }
template <> constexpr DType DTypeOf<double>() { return DType::kFloat64; }
// clang-format on

}  // namespace gatherd

#endif  // GATHERD_KERNELS_TENSOR_DTYPE_H_
