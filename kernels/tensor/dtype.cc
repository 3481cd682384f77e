#include "kernels/tensor/dtype.h"

#include <array>
#include <cstddef>
#include <iterator>

namespace gatherd {
namespace {

struct Traits {
  absl::string_view name;
  int64_t width;
};

// In the order of the enum.
constexpr auto kTraits = std::to_array<Traits>({
    {"bool", 1},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"uint8", 1},
    {"uint16", 2},
    {"uint32", 4},
    {"uint64", 8},
    {"float16", 2},
    {"bfloat16", 2},
    {"float32", 4},
    {"float64", 8},
    {"complex64", 8},
    {"complex128", 16},
    {"float8_e4m3fn", 1},
    {"float8_e5m2", 1},
    {"float8_e4m3fnuz", 1},
    {"float8_e5m2fnuz", 1},
    {"float8_e8m0fnu", 1},
});
static_assert(kTraits.size() == static_cast<size_t>(kLastDType));

const Traits& TraitsOf(DType dtype) {
  return kTraits[static_cast<size_t>(dtype) - 1];
}

}  // namespace

int64_t WidthOf(DType dtype) { return TraitsOf(dtype).width; }

absl::string_view NameOf(DType dtype) { return TraitsOf(dtype).name; }

std::optional<DType> DTypeNumbered(int number) {
  if (number < 1 || number > std::ssize(kTraits)) return std::nullopt;
  return static_cast<DType>(number);
}

}  // namespace gatherd
