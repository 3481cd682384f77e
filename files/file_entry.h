#ifndef GATHERD_FILES_FILE_ENTRY_H_
#define GATHERD_FILES_FILE_ENTRY_H_

#include <cstdint>
#include <optional>
#include <string>

#include "kernels/tensor/key.h"
#include "kernels/tensor/tensor.h"

namespace gatherd {

// What a file's header says of one tensor.
struct FileEntry {
  // These two take `rows` into account. The offset is that of C order.
  TensorType chosen_type() const {
    TensorType chosen = type;
    if (rows) chosen.shape.front() = rows->size();
    return chosen;
  }
  int64_t chosen_offset() const {
    return bytes.begin +
           (rows ? bytes.size() / type.shape.front() * rows->begin : 0);
  }

  std::string name;
  TensorType type = {};
  Range bytes = {};
  // If gatherd lacks its dtype, says so. `type` then means nothing.
  std::string unsupported = {};
  // PyTorch's if the file says that it came from there.
  Convention convention = Convention::kNumpy;
  // These are set only where they make a difference to the bytes.
  bool fortran_order = false;
  bool big_endian = false;
  // A reader may choose part of the first axis of a tensor that is not empty.
  std::optional<Range> rows = std::nullopt;
};

}  // namespace gatherd

#endif  // GATHERD_FILES_FILE_ENTRY_H_
