// Shows a tensor's elements.

#ifndef GATHERD_CLIENT_CLI_VALUES_H_
#define GATHERD_CLIENT_CLI_VALUES_H_

#include <ostream>

#include "kernels/tensor/tensor.h"

namespace gatherd::cli {

// Lays them out as NumPy prints an array, leaving out the middle of a large
// one.
void PrintValues(const Tensor& tensor, std::ostream& out);

// Writes all of them as nested JSON arrays. A complex number is a pair, and a
// float that is not finite is the string "nan", "inf" or "-inf".
void PrintJsonValues(const Tensor& tensor, std::ostream& out);

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_VALUES_H_
