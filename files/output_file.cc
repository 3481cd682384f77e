#include "files/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "base/random_id.h"
#include "base/status.h"

namespace gatherd {
namespace {

absl::Status WriteError(int error = errno) {
  return absl::ErrnoToStatus(error, "cannot write it");
}

// Whether `path` stands for something already open, which a rename would miss.
bool IsStream(const std::string& path) {
  std::error_code missing;
  return path == "/dev/stdout" || path.starts_with("/dev/fd/") ||
         (std::filesystem::exists(path, missing) &&
          !std::filesystem::is_regular_file(path, missing));
}

}  // namespace

OutputFile::~OutputFile() {
  if (!is_stream()) unlink(draft_.c_str());
}

absl::Status OutputFile::Open(const std::string& path) {
  constexpr int kFlags = O_WRONLY | O_APPEND | O_CLOEXEC;
  if (IsStream(path)) {
    fd_ = UniqueFd(open(path.c_str(), kFlags));
    return fd_.valid() ? absl::OkStatus() : WriteError();
  }
  // A symbolic link stays, and its target is replaced.
  std::error_code error;
  const std::filesystem::path target = std::filesystem::weakly_canonical(
      std::filesystem::path(".") / path, error);
  if (error) return WriteError(error.value());
  const std::filesystem::path directory = target.parent_path();
  target_ = target;
  draft_ = directory / (".gatherd-" + RandomId());

  // A file without a name vanishes with the process, even a killed one. NFS has
  // no such files.
  fd_ = UniqueFd(open(directory.c_str(), kFlags | O_TMPFILE, 0666));
  unnamed_ = fd_.valid();
  if (!unnamed_)
    fd_ = UniqueFd(open(draft_.c_str(), kFlags | O_CREAT | O_EXCL, 0666));
  if (!fd_.valid()) return WriteError();
  if (struct stat old{}; stat(target_.c_str(), &old) == 0)
    fchmod(fd_.get(), old.st_mode & ACCESSPERMS);
  return absl::OkStatus();
}

absl::Status OutputFile::Append(std::span<const std::byte> bytes) {
  constexpr int64_t kFlushBytes = 4 << 20;
  while (!bytes.empty()) {
    const int64_t room = kFlushBytes - size_ % kFlushBytes;
    const ssize_t count = TEMP_FAILURE_RETRY(
        write(fd_.get(), bytes.data(), std::min<size_t>(bytes.size(), room)));
    if (count < 0) return WriteError();
    bytes = bytes.subspan(count);
    size_ += count;
    // Has the disk take one piece while the next is copied. It is only a hint.
    if (count == room) sync_file_range(fd_.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
  }
  return absl::OkStatus();
}

absl::Status OutputFile::Rewind() {
  if (size_ == 0) return absl::OkStatus();
  if (is_stream()) {
    return absl::AbortedError(absl::StrCat(
        "the transfer broke off after ", size_,
        " bytes, and a pipe or a device cannot start again; write to a file"));
  }
  if (ftruncate(fd_.get(), 0) != 0) return WriteError();
  size_ = 0;
  return absl::OkStatus();
}

absl::Status OutputFile::Commit() {
  if (is_stream()) return absl::OkStatus();
  if (fdatasync(fd_.get()) != 0) return WriteError();
  const std::string self = absl::StrCat("/proc/self/fd/", fd_.get());
  if (unnamed_ && linkat(AT_FDCWD, self.c_str(), AT_FDCWD, draft_.c_str(),
                         AT_SYMLINK_FOLLOW) != 0) {
    return WriteError();
  }
  if (std::rename(draft_.c_str(), target_.c_str()) != 0) return WriteError();
  return absl::OkStatus();
}

absl::Status WriteWholeFile(const std::string& path, absl::string_view header,
                            std::span<const std::byte> data) {
  OutputFile file;
  GATHERD_RETURN_IF_ERROR(file.Open(path));
  GATHERD_RETURN_IF_ERROR(file.Append(std::as_bytes(std::span(header))));
  GATHERD_RETURN_IF_ERROR(file.Append(data));
  return file.Commit();
}

}  // namespace gatherd
