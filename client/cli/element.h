#ifndef GATHERD_CLIENT_CLI_ELEMENT_H_
#define GATHERD_CLIENT_CLI_ELEMENT_H_

#include <complex>
#include <cstdint>
#include <variant>

#include "kernels/tensor/tensor.h"

namespace gatherd::cli {

// Holds an element of any dtype exactly.
using Element = std::variant<bool, int64_t, uint64_t, float, double,
                             std::complex<float>, std::complex<double>>;

// Element number `flat`, in row-major order.
Element ElementAt(const Tensor& tensor, int64_t flat);

// Holds any 64-bit integer or double exactly.
using Number = long double;  // NOLINT(google-runtime-float)

// Sets that element, rounding a float to the nearest. Returns false if the
// number is out of the dtype's range, or an integer would lose a fraction.
bool SetElement(const Tensor& tensor, int64_t flat, Number number);

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_ELEMENT_H_
