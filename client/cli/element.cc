#include "client/cli/element.h"

#include <cmath>
#include <utility>

namespace gatherd::cli {
namespace {

// Widens a float that follows IEEE 754 in all but its size.
float Widen(uint32_t bits, int exponent_bits, int mantissa_bits,
            bool has_infinities = true) {
  const uint32_t top_exponent = (1U << exponent_bits) - 1;
  const uint32_t top_mantissa = (1U << mantissa_bits) - 1;
  const uint32_t exponent = (bits >> mantissa_bits) & top_exponent;
  const uint32_t mantissa = bits & top_mantissa;
  const float sign = bits >> (exponent_bits + mantissa_bits) == 0 ? 1 : -1;
  if (exponent == top_exponent && (has_infinities || mantissa == top_mantissa))
    return mantissa == 0 ? sign * INFINITY : NAN;
  const int scale = -static_cast<int>(top_exponent / 2) - mantissa_bits;
  if (exponent == 0)
    return sign * std::ldexp(static_cast<float>(mantissa), 1 + scale);
  return sign * std::ldexp(static_cast<float>(top_mantissa + 1 + mantissa),
                           static_cast<int>(exponent) + scale);
}

}  // namespace

Element ElementAt(const Tensor& tensor, int64_t flat) {
  const auto read = [&]<typename T>(T /*type*/) {
    return tensor.values<T>()[flat];
  };
  switch (tensor.dtype()) {
    case DType::kBool:
      return read(uint8_t{}) != 0;
    case DType::kInt8:
      return int64_t{read(int8_t{})};
    case DType::kInt16:
      return int64_t{read(int16_t{})};
    case DType::kInt32:
      return int64_t{read(int32_t{})};
    case DType::kInt64:
      return read(int64_t{});
    case DType::kUint8:
      return int64_t{read(uint8_t{})};
    case DType::kUint16:
      return int64_t{read(uint16_t{})};
    case DType::kUint32:
      return int64_t{read(uint32_t{})};
    case DType::kUint64:
      return read(uint64_t{});
    case DType::kFloat8E4m3fn:
      return Widen(read(uint8_t{}), 4, 3, /*has_infinities=*/false);
    case DType::kFloat8E5m2:
      return Widen(read(uint8_t{}), 5, 2);
    case DType::kFloat16:
      return Widen(read(uint16_t{}), 5, 10);
    case DType::kBfloat16:
      return Widen(read(uint16_t{}), 8, 7);
    case DType::kFloat32:
      return read(float{});
    case DType::kFloat64:
      return read(double{});
    case DType::kComplex64:
      return read(std::complex<float>{});
    case DType::kComplex128:
      return read(std::complex<double>{});
  }
  std::unreachable();
}

}  // namespace gatherd::cli
