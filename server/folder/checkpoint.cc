#include "server/folder/checkpoint.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <shared_mutex>
#include <span>

#include "base/status.h"
#include "server/folder/entry_file.h"

namespace gatherd::folder {
namespace {

// Returns false if the name is no longer that tensor's. If another of its size
// has replaced it, the file has been given up too, and the bytes do no harm.
bool CopyNewest(const Store& store, const StaleFile& stale, int64_t offset,
                std::span<std::byte> to) {
  const ResidentKey key{.text = stale.entry.name()};
  const auto found = store.Find({&key, 1});
  if (!found.ok() || found->front()->data.size() != stale.size) return false;
  Storage& storage = *found->front()->data.storage();
  const std::shared_lock reading(storage.gate());
  std::copy_n(storage.bytes().data() + offset, to.size(), to.data());
  return true;
}

absl::Status Refresh(const Path& folder, const Store& store,
                     const StaleFile& stale) {
  constexpr int64_t kMostPages = 256;
  const Path path = folder / stale.entry.file();
  const absl::StatusOr<DiskFile> file = DiskFile::Open(path, O_WRONLY);
  if (!file.ok()) {
    const bool dropped = access(path.c_str(), F_OK) != 0 && errno == ENOENT;
    return dropped ? absl::OkStatus() : file.status();
  }
  std::vector<std::byte> buffer(kMostPages * kPageBytes);
  const auto start = stale.pages.begin();
  const auto end = stale.pages.end();
  for (auto next = start; next != end;) {
    const auto first = std::find(next, end, true);
    if (first == end) break;
    next = std::find(first, first + std::min(kMostPages, end - first), false);
    const int64_t offset = (first - start) * kPageBytes;
    const auto bytes = std::span(buffer).first(
        std::min((next - first) * kPageBytes, stale.size - offset));
    if (!CopyNewest(store, stale, offset, bytes)) return absl::OkStatus();
    GATHERD_RETURN_IF_ERROR(
        file->Write(stale.entry.data_offset() + offset, bytes));
  }
  return file->Flush();
}

}  // namespace

absl::Status Checkpoint(const DiskFile& folder, const Store& store,
                        const std::vector<StaleFile>& files,
                        const std::vector<Path>& journals) {
  GATHERD_RETURN_IF_ERROR(folder.FlushNames());
  for (const StaleFile& stale : files)
    GATHERD_RETURN_IF_ERROR(Refresh(folder.path(), store, stale));
  // One at a time: a journal that outlived a later one would undo that.
  for (const Path& journal : journals) {
    if (unlink(journal.c_str()) != 0 && errno != ENOENT)
      return DiskError("delete", journal, errno);
    GATHERD_RETURN_IF_ERROR(folder.FlushNames());
  }
  return absl::OkStatus();
}

}  // namespace gatherd::folder
