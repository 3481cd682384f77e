#include "server/access/text_file.h"

#include <cerrno>
#include <fstream>

namespace gatherd {

absl::StatusOr<std::string> ReadTextFile(const std::string& path) {
  constexpr size_t kMaxBytes = 1 << 20;
  std::ifstream file(path);
  if (!file) return absl::ErrnoToStatus(errno, path);
  std::string text(kMaxBytes + 1, '\0');
  file.read(text.data(), std::ssize(text));
  if (file.bad()) return absl::ErrnoToStatus(errno, path);
  text.resize(file.gcount());
  if (text.size() > kMaxBytes)
    return absl::InvalidArgumentError(path + ": it is larger than 1 MiB");
  return text;
}

}  // namespace gatherd
