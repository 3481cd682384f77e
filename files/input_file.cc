#include "files/input_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status.h"

#define XXH_INLINE_ALL
#include "xxhash.h"

namespace gatherd {
namespace {

// A piece is hashed while it is still in the core's cache.
constexpr size_t kPieceBytes = 256 << 10;

// Returns false if somebody has the file open for writing.
bool TryToLease(int fd) {
  // A writer's arrival would send SIGIO, which ends a process. This is ignored.
  fcntl(fd, F_SETSIG, SIGURG);
  if (fcntl(fd, F_SETLEASE, F_RDLCK) == 0 || errno != EAGAIN) return true;
  // These also answer so whenever their server has delegated nothing to them.
  struct statfs system{};
  fstatfs(fd, &system);
  const auto type = static_cast<uint32_t>(system.f_type);
  return type == uint32_t{NFS_SUPER_MAGIC} || type == CIFS_SUPER_MAGIC ||
         type == SMB2_SUPER_MAGIC;
}

}  // namespace

absl::Status ChangedError() {
  return absl::AbortedError("it changed while it was being read");
}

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
  const bool has_writer = !TryToLease(fd.get());
  return InputFile(std::move(fd), opened, has_writer);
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
    const auto piece = bytes.first(std::min(bytes.size(), kPieceBytes));
    GATHERD_ASSIGN_OR_RETURN(const uint64_t hash, ReadPiece(offset, piece));
    fingerprint_.pieces.push_back({offset, std::ssize(piece), hash});
    bytes = bytes.subspan(piece.size());
    offset += std::ssize(piece);
  }
  return absl::OkStatus();
}

absl::StatusOr<uint64_t> InputFile::ReadPiece(
    int64_t offset, std::span<std::byte> bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        pread(fd_.get(), &bytes[done], bytes.size() - done, offset + done));
    if (count < 0) return absl::ErrnoToStatus(errno, "cannot read it");
    if (count == 0) return ChangedError();
    done += count;
  }
  return XXH3_64bits(bytes.data(), bytes.size());
}

absl::StatusOr<std::string> InputFile::ReadHeader(int64_t offset,
                                                  int64_t size) const {
  GATHERD_RETURN_IF_ERROR(CheckHolds("header", offset, size));
  std::string text(size, '\0');
  GATHERD_RETURN_IF_ERROR(
      Read(offset, std::as_writable_bytes(std::span(text))));
  return text;
}

absl::StatusOr<bool> InputFile::Matches(const Fingerprint& fingerprint) const {
  if (fingerprint.file_size != size()) return false;
  std::vector<std::byte> scratch(std::min<size_t>(size(), kPieceBytes));
  for (const Fingerprint::Piece& piece : fingerprint.pieces) {
    GATHERD_ASSIGN_OR_RETURN(
        const uint64_t hash,
        ReadPiece(piece.offset, std::span(scratch).first(piece.size)));
    if (hash != piece.hash) return false;
  }
  return true;
}

absl::Status InputFile::CheckUnchanged() const {
  GATHERD_ASSIGN_OR_RETURN(const bool same_bytes, Matches(fingerprint_));
  struct stat now{};
  if (fstat(fd_.get(), &now) != 0)
    return absl::ErrnoToStatus(errno, "cannot read it");
  const bool same = same_bytes && now.st_size == opened_.st_size &&
                    now.st_mtim.tv_sec == opened_.st_mtim.tv_sec &&
                    now.st_mtim.tv_nsec == opened_.st_mtim.tv_nsec;
  return same ? absl::OkStatus() : ChangedError();
}

UniqueFd InputFile::Release() && {
  fcntl(fd_.get(), F_SETLEASE, F_UNLCK);
  return std::move(fd_);
}

}  // namespace gatherd
