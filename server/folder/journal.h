// One journal file: a header, and checksummed records. The header marks the end
// of the last acknowledged record, which tells damage from a torn append.

#ifndef GATHERD_SERVER_FOLDER_JOURNAL_H_
#define GATHERD_SERVER_FOLDER_JOURNAL_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "folder.pb.h"
#include "kernels/tensor/buffer.h"
#include "server/folder/disk_file.h"

namespace gatherd::folder {

// The header has a page to itself, so that marking it rewrites no record.
inline constexpr int64_t kHeaderBytes = 4096;

// Calls `visit` with each of the records that Journal::Open has given, and its
// payload.
absl::Status Replay(
    const Buffer& records,
    absl::FunctionRef<void(const Record&, const std::byte*)> visit);

// Not thread-safe.
class Journal {
 public:
  // The file appears whole or not at all, but its name is yet to be flushed.
  static absl::StatusOr<Journal> Create(const Path& path, const Record& first);

  // Sets room aside for the next Create, since only that leads to a full disk's
  // journal being freed.
  static void ReserveNext(const Path& folder, int64_t first_record_bytes);

  // Sets `records` to a mapping of them, and there is at least one. Drops a
  // torn one at the end, and flushes the others.
  static absl::StatusOr<Journal> Open(const Path& path, Buffer& records);

  // Returns once the record is on the disk. If it fails, the record is gone, or
  // else needs_repair() is true and a crash may bring it back whole. Repair
  // must then succeed before the next.
  absl::Status Append(const Record& record, std::span<const Buffer> payload);

  bool needs_repair() const { return needs_repair_; }
  absl::Status Repair();

  // Whether a newer journal must exist. Its name is to be flushed first.
  bool continued() const { return continued_; }
  absl::Status MarkContinued();

  int64_t first_record_bytes() const;
  const Path& path() const { return file_.path(); }

  // Of the records after the first.
  int64_t appended_bytes() const { return end_ - first_end_; }

 private:
  Journal(DiskFile file, uint64_t salt);

  absl::Status Reserve(int64_t end);
  absl::Status WriteMark() const;

  DiskFile file_;
  uint64_t salt_;
  int64_t end_ = kHeaderBytes;
  int64_t first_end_ = 0;
  int64_t reserved_end_ = 0;
  bool needs_repair_ = false;
  bool continued_ = false;
};

}  // namespace gatherd::folder

#endif  // GATHERD_SERVER_FOLDER_JOURNAL_H_
