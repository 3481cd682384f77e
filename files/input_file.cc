#include "files/input_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace gatherd {
namespace {

absl::Status ChangedError() {
  return absl::AbortedError("it changed while it was being read");
}

}  // namespace

absl::StatusOr<InputFile> InputFile::Open(const std::string& path) {
  // Without O_NONBLOCK, opening a FIFO would wait for a writer.
  UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat opened{};
  if (!fd.valid() || fstat(fd.get(), &opened) != 0)
    return absl::ErrnoToStatus(errno, "cannot open it");
  if (S_ISDIR(opened.st_mode))
    return absl::InvalidArgumentError("it is a directory, not a file");
  if (!S_ISREG(opened.st_mode))
    return absl::InvalidArgumentError("it is a pipe or a device, not a file");
  return InputFile(std::move(fd), opened);
}

absl::Status InputFile::CheckHolds(absl::string_view part, int64_t offset,
                                   int64_t size) const {
  const int64_t left = this->size() - offset;
  if (size <= left) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("it is truncated: the ", part, " takes ", size,
                   " bytes, but only ", left, " are there"));
}

absl::Status InputFile::CheckEndsWithData(int64_t offset, int64_t size) const {
  GATHERD_RETURN_IF_ERROR(CheckHolds("data", offset, size));
  const int64_t extra = this->size() - offset - size;
  if (extra == 0) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat(extra, " bytes follow the data that its header describes"));
}

absl::Status InputFile::Read(int64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        pread(fd_.get(), bytes.data(), bytes.size(), offset));
    if (count < 0) return absl::ErrnoToStatus(errno, "cannot read it");
    if (count == 0) return ChangedError();
    bytes = bytes.subspan(count);
    offset += count;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> InputFile::ReadHeader(int64_t offset,
                                                  int64_t size) const {
  GATHERD_RETURN_IF_ERROR(CheckHolds("header", offset, size));
  std::string text(size, '\0');
  GATHERD_RETURN_IF_ERROR(
      Read(offset, std::as_writable_bytes(std::span(text))));
  return text;
}

absl::Status InputFile::CheckUnchanged() const {
  struct stat now{};
  if (fstat(fd_.get(), &now) != 0)
    return absl::ErrnoToStatus(errno, "cannot read it");
  const bool same = now.st_size == opened_.st_size &&
                    now.st_mtim.tv_sec == opened_.st_mtim.tv_sec &&
                    now.st_mtim.tv_nsec == opened_.st_mtim.tv_nsec;
  return same ? absl::OkStatus() : ChangedError();
}

}  // namespace gatherd
