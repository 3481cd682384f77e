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

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_ELEMENT_H_
