#include "base/text_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "absl/strings/strip.h"
#include "base/unique_fd.h"

namespace gatherd {

absl::StatusOr<std::string> ReadTextFile(const std::string& path) {
  constexpr size_t kMaxBytes = 4 << 20;
  constexpr absl::string_view kByteOrderMark = "\xEF\xBB\xBF";
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return absl::ErrnoToStatus(errno, path);
  std::string text;
  for (std::array<char, 4096> part{}; text.size() <= kMaxBytes;) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(read(file.get(), part.data(), part.size()));
    if (count < 0) return absl::ErrnoToStatus(errno, path);
    if (count == 0) return std::string(absl::StripPrefix(text, kByteOrderMark));
    text.append(part.data(), count);
  }
  return absl::InvalidArgumentError(path + ": it is larger than 4 MiB");
}

}  // namespace gatherd
