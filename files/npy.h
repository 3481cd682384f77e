// NumPy's .npy files.

#ifndef GATHERD_FILES_NPY_H_
#define GATHERD_FILES_NPY_H_

#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "files/tensor_allocator.h"
#include "kernels/tensor/tensor.h"

namespace gatherd {

class InputFile;

// Reads a file whose Format is kNpy: any version, in C or Fortran order and in
// either byte order. Errors lack the path.
absl::StatusOr<Tensor> ReadNpy(const InputFile& file,
                               const TensorAllocator& allocator);

// All the bytes before the data. Refuses bfloat16 and float8, which the format
// cannot name.
absl::StatusOr<std::string> NpyPreamble(const TensorType& type);

}  // namespace gatherd

#endif  // GATHERD_FILES_NPY_H_
