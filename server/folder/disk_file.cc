#include "server/folder/disk_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <string>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace gatherd::folder {

absl::Status DiskError(absl::string_view action, const Path& path, int error) {
  const std::string message =
      absl::StrCat("cannot ", action, " ", path.filename().native(), ": ",
                   std::generic_category().message(error));
  if (error != ENOSPC && error != EDQUOT && error != EFBIG)
    return absl::InternalError(message);
  return WithReason(Reason::kDiskFull, absl::ResourceExhaustedError(message));
}

absl::Status DamageError(const Path& path, absl::string_view what) {
  return absl::DataLossError(
      absl::StrCat(path.filename().native(), " is damaged: ", what));
}

absl::StatusOr<DiskFile> DiskFile::Open(Path path, int flags) {
  UniqueFd fd(open(path.c_str(), flags | O_CLOEXEC, 0666));
  if (!fd.valid()) return DiskError("open", path, errno);
  return DiskFile(std::move(path), std::move(fd));
}

absl::StatusOr<int64_t> DiskFile::Size() const {
  struct stat facts{};
  GATHERD_RETURN_IF_ERROR(Check("measure", fstat(fd(), &facts)));
  return facts.st_size;
}

absl::Status DiskFile::Read(int64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(pread(fd(), bytes.data(), bytes.size(), offset));
    GATHERD_RETURN_IF_ERROR(Check("read", count));
    if (count == 0) return DamageError(path_, "it is truncated");
    bytes = bytes.subspan(count);
    offset += count;
  }
  return absl::OkStatus();
}

absl::Status DiskFile::Write(int64_t offset,
                             std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(pwrite(fd(), bytes.data(), bytes.size(), offset));
    GATHERD_RETURN_IF_ERROR(Check("write", count));
    bytes = bytes.subspan(count);
    offset += count;
  }
  return absl::OkStatus();
}

absl::Status DiskFile::Truncate(int64_t size) const {
  return Check("truncate", ftruncate(fd(), size));
}

absl::Status DiskFile::Rename(Path path) {
  GATHERD_RETURN_IF_ERROR(
      Check("rename", std::rename(path_.c_str(), path.c_str())));
  path_ = std::move(path);
  return absl::OkStatus();
}

absl::Status DiskFile::Flush() const { return Check("flush", fdatasync(fd())); }

absl::Status DiskFile::FlushNames() const {
  return Check("flush", fsync(fd()));
}

absl::Status DiskFile::Check(absl::string_view action, int64_t result) const {
  return result >= 0 ? absl::OkStatus() : DiskError(action, path_, errno);
}

}  // namespace gatherd::folder
