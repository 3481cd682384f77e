#ifndef GATHERD_FILES_INPUT_FILE_H_
#define GATHERD_FILES_INPUT_FILE_H_

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "base/unique_fd.h"
#include "files/fingerprint.h"

namespace gatherd {

// For a file whose bytes are not those that were read before.
absl::Status ChangedError();

// A regular file, read by copying, so that no later change to it can reach what
// was read. Errors do not name the file. Not thread-safe.
class InputFile {
 public:
  // Takes a read lease, if this process owns the file or may lease any. Until
  // this object goes, whoever opens the file for writing then waits.
  static absl::StatusOr<InputFile> Open(const std::string& path);

  // As they were when the file was opened.
  const struct stat& opened() const { return opened_; }
  int64_t size() const { return opened_.st_size; }

  // Whether that lease was refused because the file is open for writing.
  bool has_writer() const { return has_writer_; }

  // Fails unless the file has `size` bytes from `offset` on, for its `part`.
  absl::Status CheckHolds(absl::string_view part, int64_t offset,
                          int64_t size) const;

  // As CheckHolds, for the tensors' bytes, which nothing may follow.
  absl::Status CheckEndsWithData(int64_t offset, int64_t size) const;

  absl::Status Read(int64_t offset, std::span<std::byte> bytes) const;

  // Reads the `size` bytes of a header, once the file is known to hold them.
  absl::StatusOr<std::string> ReadHeader(int64_t offset, int64_t size) const;

  // Of all that has been read so far.
  const Fingerprint& fingerprint() const { return fingerprint_; }

  // Reads those bytes again, up to the first that differ.
  absl::StatusOr<bool> Matches(const Fingerprint& fingerprint) const;

  // Fails if the file has been written to, so that what was read may be torn.
  absl::Status CheckUnchanged() const;

  // Ends the lease, which would last as long as any mapping of the file.
  UniqueFd Release() &&;

 private:
  InputFile(UniqueFd fd, const struct stat& opened, bool has_writer)
      : fd_(std::move(fd)), opened_(opened), has_writer_(has_writer) {}

  // Returns the hash of the bytes.
  absl::StatusOr<uint64_t> ReadPiece(int64_t offset,
                                     std::span<std::byte> bytes) const;

  UniqueFd fd_;
  struct stat opened_;
  bool has_writer_;
  mutable Fingerprint fingerprint_{.file_size = size()};
};

}  // namespace gatherd

#endif  // GATHERD_FILES_INPUT_FILE_H_
