#include "base/text_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/unique_fd.h"

namespace gatherd {

absl::StatusOr<std::string> ReadTextFile(const std::string& path,
                                         size_t max_mebibytes) {
  constexpr absl::string_view kByteOrderMark = "\xEF\xBB\xBF";
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return absl::ErrnoToStatus(errno, path);
  std::string text;
  for (std::array<char, 4096> part{}; text.size() <= max_mebibytes << 20;) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(read(file.get(), part.data(), part.size()));
    if (count < 0) return absl::ErrnoToStatus(errno, path);
    if (count == 0) return std::string(absl::StripPrefix(text, kByteOrderMark));
    text.append(part.data(), count);
  }
  return absl::InvalidArgumentError(
      absl::StrCat(path, ": it is larger than ", max_mebibytes, " MiB"));
}

}  // namespace gatherd
