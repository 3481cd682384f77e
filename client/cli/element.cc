#include "client/cli/element.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>

namespace gatherd::cli {
namespace {

static_assert(std::numeric_limits<Number>::digits >= 64);

// Where a float keeps the values that are not finite.
enum class NonFinite : uint8_t {
  kTopExponent,  // As in IEEE 754. The other two have no infinities.
  kTopValue,     // "fn": all ones is NaN.
  kMinusZero,    // "fnuz": that is NaN, and the bias is one more.
};

int ExponentBias(int exponent_bits, NonFinite non_finite) {
  const int half = 1 << (exponent_bits - 1);
  return non_finite == NonFinite::kMinusZero ? half : half - 1;
}

// The least bits that stand for no finite number.
uint32_t FirstNonFinite(int exponent_bits, int mantissa_bits,
                        NonFinite non_finite) {
  const uint32_t sign_bit = 1U << (exponent_bits + mantissa_bits);
  switch (non_finite) {
    case NonFinite::kTopExponent:
      return sign_bit - (1U << mantissa_bits);
    case NonFinite::kTopValue:
      return sign_bit - 1;
    case NonFinite::kMinusZero:
      return sign_bit;
  }
  std::unreachable();
}

// Widens a float that has a sign, an exponent and a mantissa.
float Widen(uint32_t bits, int exponent_bits, int mantissa_bits,
            NonFinite non_finite = NonFinite::kTopExponent) {
  const uint32_t sign_bit = 1U << (exponent_bits + mantissa_bits);
  const uint32_t magnitude = bits % sign_bit;
  const float sign = bits < sign_bit ? 1 : -1;
  const uint32_t end = FirstNonFinite(exponent_bits, mantissa_bits, non_finite);
  if (non_finite == NonFinite::kTopExponent && magnitude == end)
    return sign * INFINITY;
  if (bits == end || magnitude >= end) return NAN;
  const uint32_t leading_one = 1U << mantissa_bits;
  const uint32_t exponent = magnitude / leading_one;
  const uint32_t mantissa = magnitude % leading_one;
  const int scale = -ExponentBias(exponent_bits, non_finite) - mantissa_bits;
  if (exponent == 0)
    return sign * std::ldexp(static_cast<float>(mantissa), 1 + scale);
  return sign * std::ldexp(static_cast<float>(leading_one + mantissa),
                           static_cast<int>(exponent) + scale);
}

// The opposite, which rounds to even. Gives nothing on overflow.
std::optional<uint32_t> Narrow(Number number, int exponent_bits,
                               int mantissa_bits,
                               NonFinite non_finite = NonFinite::kTopExponent) {
  const uint32_t sign_bit = 1U << (exponent_bits + mantissa_bits);
  const uint32_t sign = std::signbit(number) ? sign_bit : 0;
  const uint32_t end = FirstNonFinite(exponent_bits, mantissa_bits, non_finite);
  const bool has_infinities = non_finite == NonFinite::kTopExponent;
  if (std::isnan(number)) return has_infinities ? sign_bit - 1 : end;
  if (std::isinf(number))
    return has_infinities ? std::optional(sign | end) : std::nullopt;
  const int least_exponent = 1 - ExponentBias(exponent_bits, non_finite);
  const int exponent = std::max(std::ilogb(number), least_exponent);
  // The leading one, or a mantissa that rounds up, carries into the exponent.
  const int64_t bits =
      (int64_t{exponent - least_exponent} << mantissa_bits) +
      std::llrint(std::ldexp(std::abs(number), mantissa_bits - exponent));
  if (std::cmp_greater_equal(bits, end)) return std::nullopt;
  if (bits == 0 && non_finite == NonFinite::kMinusZero) return 0;
  return sign | static_cast<uint32_t>(bits);
}

// float8_e8m0fnu is an exponent alone, so it has no sign and no zero.
constexpr int kE8m0Bias = 127;
constexpr int kE8m0Nan = 255;

float WidenE8m0(int bits) {
  return bits == kE8m0Nan ? NAN : std::ldexp(1.0F, bits - kE8m0Bias);
}

// A tie rounds up, as in PyTorch and ml_dtypes.
std::optional<uint32_t> NarrowE8m0(Number number) {
  if (std::isnan(number)) return kE8m0Nan;
  if (number <= 0 || std::isinf(number)) return std::nullopt;
  int exponent = 0;
  if (std::frexp(number, &exponent) < 0.75) --exponent;
  const int bits = exponent + kE8m0Bias;
  if (bits < 0 || bits >= kE8m0Nan) return std::nullopt;
  return bits;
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
      return Widen(read(uint8_t{}), 4, 3, NonFinite::kTopValue);
    case DType::kFloat8E5m2:
      return Widen(read(uint8_t{}), 5, 2);
    case DType::kFloat8E4m3fnuz:
      return Widen(read(uint8_t{}), 4, 3, NonFinite::kMinusZero);
    case DType::kFloat8E5m2fnuz:
      return Widen(read(uint8_t{}), 5, 2, NonFinite::kMinusZero);
    case DType::kFloat8E8m0fnu:
      return WidenE8m0(read(uint8_t{}));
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
      return set_bits(uint8_t{}, Narrow(number, 4, 3, NonFinite::kTopValue));
    case DType::kFloat8E5m2:
      return set_bits(uint8_t{}, Narrow(number, 5, 2));
    case DType::kFloat8E4m3fnuz:
      return set_bits(uint8_t{}, Narrow(number, 4, 3, NonFinite::kMinusZero));
    case DType::kFloat8E5m2fnuz:
      return set_bits(uint8_t{}, Narrow(number, 5, 2, NonFinite::kMinusZero));
    case DType::kFloat8E8m0fnu:
      return set_bits(uint8_t{}, NarrowE8m0(number));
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
