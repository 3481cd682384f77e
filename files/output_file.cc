#include "files/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "base/random_id.h"
#include "base/status.h"
#include "base/unique_fd.h"

namespace gatherd {
namespace {

absl::Status WriteError(int error = errno) {
  return absl::ErrnoToStatus(error, "cannot write it");
}

absl::Status WriteAll(int fd, absl::string_view header,
                      std::span<const std::byte> data) {
  constexpr size_t kPieceBytes = 4 << 20;
  for (auto bytes : {std::as_bytes(std::span(header)), data}) {
    while (!bytes.empty()) {
      const ssize_t count = TEMP_FAILURE_RETRY(
          write(fd, bytes.data(), std::min(bytes.size(), kPieceBytes)));
      if (count < 0) return WriteError();
      bytes = bytes.subspan(count);
      // Has the disk take one piece while the next is copied. It is only a
      // hint.
      if (!bytes.empty()) sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    }
  }
  return absl::OkStatus();
}

// Whether `path` stands for something already open, which a rename would miss.
bool IsStream(const std::string& path) {
  std::error_code missing;
  return path == "/dev/stdout" || path.starts_with("/dev/fd/") ||
         (std::filesystem::exists(path, missing) &&
          !std::filesystem::is_regular_file(path, missing));
}

absl::Status Replace(const std::filesystem::path& path,
                     absl::string_view header,
                     std::span<const std::byte> data) {
  const std::filesystem::path directory = path.parent_path();
  const std::string draft = directory / (".gatherd-" + RandomId());
  const absl::Cleanup remove_draft = [&] { unlink(draft.c_str()); };

  // A file without a name vanishes with the process, even a killed one. NFS has
  // no such files.
  constexpr int kFlags = O_WRONLY | O_CLOEXEC;
  UniqueFd file(open(directory.c_str(), kFlags | O_TMPFILE, 0666));
  const bool unnamed = file.valid();
  if (!unnamed)
    file = UniqueFd(open(draft.c_str(), kFlags | O_CREAT | O_EXCL, 0666));
  if (!file.valid()) return WriteError();

  if (struct stat old{}; stat(path.c_str(), &old) == 0)
    fchmod(file.get(), old.st_mode & ACCESSPERMS);
  GATHERD_RETURN_IF_ERROR(WriteAll(file.get(), header, data));
  if (fdatasync(file.get()) != 0) return WriteError();

  const std::string self = absl::StrCat("/proc/self/fd/", file.get());
  if (unnamed && linkat(AT_FDCWD, self.c_str(), AT_FDCWD, draft.c_str(),
                        AT_SYMLINK_FOLLOW) != 0) {
    return WriteError();
  }
  if (std::rename(draft.c_str(), path.c_str()) != 0) return WriteError();
  return absl::OkStatus();
}

}  // namespace

absl::Status WriteWholeFile(const std::string& path, absl::string_view header,
                            std::span<const std::byte> data) {
  if (IsStream(path)) {
    const UniqueFd stream(open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
    return stream.valid() ? WriteAll(stream.get(), header, data) : WriteError();
  }
  // A symbolic link stays, and its target is replaced.
  std::error_code error;
  const std::filesystem::path target = std::filesystem::weakly_canonical(
      std::filesystem::path(".") / path, error);
  return error ? WriteError(error.value()) : Replace(target, header, data);
}

}  // namespace gatherd
