#ifndef GATHERD_FILES_OUTPUT_FILE_H_
#define GATHERD_FILES_OUTPUT_FILE_H_

#include <cstddef>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace gatherd {

// Makes `path` hold `header` and then `data`. Whatever ends the process, a file
// there is either as it was or complete. A pipe, a device or /dev/stdout is
// simply written to. Errors do not name the file.
absl::Status WriteWholeFile(const std::string& path, absl::string_view header,
                            std::span<const std::byte> data);

}  // namespace gatherd

#endif  // GATHERD_FILES_OUTPUT_FILE_H_
