#ifndef GATHERD_SERVER_ACCESS_TEXT_FILE_H_
#define GATHERD_SERVER_ACCESS_TEXT_FILE_H_

#include <string>

#include "absl/status/statusor.h"

namespace gatherd {

// Reads a small file, such as a key. An error starts with the path.
absl::StatusOr<std::string> ReadTextFile(const std::string& path);

}  // namespace gatherd

#endif  // GATHERD_SERVER_ACCESS_TEXT_FILE_H_
