#ifndef GATHERD_SERVER_DEVICES_MAPPED_FILE_H_
#define GATHERD_SERVER_DEVICES_MAPPED_FILE_H_

#include <sys/stat.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "server/devices/file_pages.h"

namespace gatherd {

// A file whose bytes are read where they lie. Whatever happens to the file,
// reading them is safe, but they count only if CheckIntact passes afterwards.
// Thread-safe.
class MappedFile {
 public:
  // `opened` is what fstat said of `fd` before its headers were read. The
  // mapping's page tables are kept to about `page_table_bytes`.
  static absl::StatusOr<std::shared_ptr<MappedFile>> Create(
      UniqueFd fd, const struct stat& opened, std::string path,
      int64_t page_table_bytes);

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  const std::string& path() const { return path_; }
  std::span<const std::byte> bytes() const { return bytes_; }
  FilePages& pages() { return pages_; }

  // Fails, with the path, if the file has changed or could not be read.
  absl::Status CheckIntact() const;

  // Whether it is intact, and its path still leads to it.
  bool IsCurrent() const;

  // The answer to any write.
  absl::Status ReadOnlyError() const;

 private:
  class FaultHandler;

  MappedFile(UniqueFd fd, const struct stat& opened, std::string path,
             std::span<const std::byte> bytes, int64_t page_table_bytes);

  UniqueFd fd_;
  const struct stat opened_;
  const std::string path_;
  const std::span<const std::byte> bytes_;
  FilePages pages_;
  std::atomic<bool> faulted_ = false;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_DEVICES_MAPPED_FILE_H_
