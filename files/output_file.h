#ifndef GATHERD_FILES_OUTPUT_FILE_H_
#define GATHERD_FILES_OUTPUT_FILE_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "base/unique_fd.h"

namespace gatherd {

// A file that appears whole, with Commit, or not at all: whatever ends the
// process, the path is as it was until then. A pipe, a device or /dev/stdout is
// simply written to. Errors do not name the file.
class OutputFile {
 public:
  OutputFile() = default;
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  // Comes first, and once.
  absl::Status Open(const std::string& path);

  absl::Status Append(std::span<const std::byte> bytes);

  // Discards all that was appended. Fails if some of it has left through a
  // pipe.
  absl::Status Rewind();

  absl::Status Commit();

 private:
  bool is_stream() const { return target_.empty(); }

  UniqueFd fd_;
  std::string target_;  // The file to replace.
  std::string draft_;   // The name from which it is moved there.
  bool unnamed_ = false;
  int64_t size_ = 0;
};

// Makes an OutputFile of `header` and then `data`.
absl::Status WriteWholeFile(const std::string& path, absl::string_view header,
                            std::span<const std::byte> data);

}  // namespace gatherd

#endif  // GATHERD_FILES_OUTPUT_FILE_H_
