#ifndef GATHERD_BASE_TEXT_FILE_H_
#define GATHERD_BASE_TEXT_FILE_H_

#include <cstddef>
#include <string>

#include "absl/status/statusor.h"

namespace gatherd {

// Reads a file or a pipe, such as a key, without its byte-order mark. An error
// starts with the path.
absl::StatusOr<std::string> ReadTextFile(const std::string& path,
                                         size_t max_mebibytes = 4);

}  // namespace gatherd

#endif  // GATHERD_BASE_TEXT_FILE_H_
