// The Python dict at the start of a .npy file.

#ifndef GATHERD_FILES_NPY_HEADER_H_
#define GATHERD_FILES_NPY_HEADER_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "kernels/tensor/tensor.h"

namespace gatherd {

struct NpyHeader {
  TensorType type;  // Its size is not checked yet.
  bool big_endian = false;
  bool fortran_order = false;
};

// UNIMPLEMENTED for a dtype that gatherd lacks.
absl::StatusOr<NpyHeader> ParseNpyHeader(absl::string_view text);

// Fails for a dtype that the format cannot name.
absl::StatusOr<std::string> FormatNpyHeader(const TensorType& type);

}  // namespace gatherd

#endif  // GATHERD_FILES_NPY_HEADER_H_
