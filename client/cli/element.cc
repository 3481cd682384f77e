#include "client/cli/element.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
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

static_assert(std::numeric_limits<Number>::digits >= 64);

// The opposite, which rounds to even. Gives nothing on overflow.
std::optional<uint32_t> Narrow(Number number, int exponent_bits,
                               int mantissa_bits, bool has_infinities = true) {
  const int size = exponent_bits + mantissa_bits;
  const uint32_t sign = std::signbit(number) ? 1U << size : 0;
  const uint32_t nan = (1U << size) - 1;
  const uint32_t infinity = nan >> mantissa_bits << mantissa_bits;
  if (std::isnan(number)) return nan;
  if (std::isinf(number))
    return has_infinities ? std::optional(sign | infinity) : std::nullopt;
  const int least_exponent = 2 - (1 << (exponent_bits - 1));
  const int exponent = std::max(std::ilogb(number), least_exponent);
  // The leading one, or a mantissa that rounds up, carries into the exponent.
  const int64_t bits =
      (int64_t{exponent - least_exponent} << mantissa_bits) +
      std::llrint(std::ldexp(std::abs(number), mantissa_bits - exponent));
  if (std::cmp_greater_equal(bits, has_infinities ? infinity : nan))
    return std::nullopt;
  return sign | static_cast<uint32_t>(bits);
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

bool SetElement(const Tensor& tensor, int64_t flat, Number number) {
  const auto set = [&]<typename T>(T value) {
    tensor.values<T>()[flat] = value;
    return true;
  };
  const auto set_integer = [&]<typename T>(T /*type*/) {
    return number == std::trunc(number) &&
           number >= std::numeric_limits<T>::min() &&
           number <= std::numeric_limits<T>::max() &&
           set(static_cast<T>(number));
  };
  // A complex number's real part is the lower half of its bits.
  const auto set_bits = [&]<typename T>(T /*type*/,
                                        std::optional<uint32_t> bits) {
    return bits && set(static_cast<T>(*bits));
  };
  switch (tensor.dtype()) {
    case DType::kBool:
      return set_integer(bool{});
    case DType::kInt8:
      return set_integer(int8_t{});
    case DType::kInt16:
      return set_integer(int16_t{});
    case DType::kInt32:
      return set_integer(int32_t{});
    case DType::kInt64:
      return set_integer(int64_t{});
    case DType::kUint8:
      return set_integer(uint8_t{});
    case DType::kUint16:
      return set_integer(uint16_t{});
    case DType::kUint32:
      return set_integer(uint32_t{});
    case DType::kUint64:
      return set_integer(uint64_t{});
    case DType::kFloat8E4m3fn:
      return set_bits(uint8_t{},
                      Narrow(number, 4, 3, /*has_infinities=*/false));
    case DType::kFloat8E5m2:
      return set_bits(uint8_t{}, Narrow(number, 5, 2));
    case DType::kFloat16:
      return set_bits(uint16_t{}, Narrow(number, 5, 10));
    case DType::kBfloat16:
      return set_bits(uint16_t{}, Narrow(number, 8, 7));
    case DType::kFloat32:
      return set_bits(uint32_t{}, Narrow(number, 8, 23));
    case DType::kComplex64:
      return set_bits(uint64_t{}, Narrow(number, 8, 23));
    case DType::kFloat64:
      return set(static_cast<double>(number));
    case DType::kComplex128:
      return set(std::complex(static_cast<double>(number)));
  }
  std::unreachable();
}

}  // namespace gatherd::cli
