#ifndef GATHERD_SERVER_FOLDER_DISK_FILE_H_
#define GATHERD_SERVER_FOLDER_DISK_FILE_H_

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/unique_fd.h"

namespace gatherd::folder {

using Path = std::filesystem::path;

// These name only the file, since clients see them. The first has the reason
// kDiskFull if that is the cause.
absl::Status DiskError(absl::string_view action, const Path& path, int error);
absl::Status DamageError(const Path& path, absl::string_view what);

// An open file of the data folder, or the folder itself.
class DiskFile {
 public:
  static absl::StatusOr<DiskFile> Open(Path path, int flags);

  const Path& path() const { return path_; }
  int fd() const { return fd_.get(); }

  absl::StatusOr<int64_t> Size() const;
  absl::Status Read(int64_t offset, std::span<std::byte> bytes) const;
  absl::Status Write(int64_t offset, std::span<const std::byte> bytes) const;
  absl::Status Truncate(int64_t size) const;
  absl::Status Rename(Path path);

  // After these, a power loss leaves a file's bytes, or a folder's names.
  absl::Status Flush() const;
  absl::Status FlushNames() const;

 private:
  DiskFile(Path path, UniqueFd fd)
      : path_(std::move(path)), fd_(std::move(fd)) {}

  absl::Status Check(absl::string_view action, int64_t result) const;

  Path path_;
  UniqueFd fd_;
};

}  // namespace gatherd::folder

#endif  // GATHERD_SERVER_FOLDER_DISK_FILE_H_
