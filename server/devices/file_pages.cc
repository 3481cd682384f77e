#include "server/devices/file_pages.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <iterator>

#include "server/log/log.h"

namespace gatherd {
namespace {

// Whether this process has the page in its page tables. Unlike mincore, this
// holds for another user's file, and unlike RWF_NOWAIT on any file system.
bool IsPresent(uintptr_t virtual_page) {
  static const int kPageMap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
  uint64_t entry = 0;
  return pread(kPageMap, &entry, sizeof(entry), virtual_page * sizeof(entry)) >
             0 &&
         entry >> 63 != 0;
}

}  // namespace

FilePages::FilePages(int fd, std::span<const std::byte> mapping,
                     int64_t page_table_bytes)
    : fd_(fd),
      mapping_(mapping),
      most_tables_(std::max<int64_t>(page_table_bytes, 1 << 20) >> page_shift_),
      can_verify_(IsPresent(reinterpret_cast<uintptr_t>(&fd) >> page_shift_)),
      has_table_((std::ssize(mapping) >> page_shift_) / pages_per_table_ + 1) {
  warm_ = std::vector<std::atomic<uint64_t>>(has_table_.size() *
                                             pages_per_table_ / 64);
  if (!can_verify_) {
    Log(LogLevel::kWarn,
        "cannot read /proc/self/pagemap, so all rows of a mapped file take the "
        "slower path of cold ones",
        {});
  }
}

bool FilePages::Verify(int64_t page) {
  const uintptr_t first =
      reinterpret_cast<uintptr_t>(mapping_.data()) >> page_shift_;
  if (IsPresent(first + page)) return true;
  for (std::atomic<uint64_t>& word : warm_)
    word.store(0, std::memory_order_relaxed);
  return false;
}

void FilePages::Request(int64_t first, int64_t count) const {
  // The kernel cuts a request down to the disk's read-ahead, usually this.
  constexpr int64_t kMostBytes = 128 << 10;
  const int64_t end = (first + count) << page_shift_;
  for (int64_t at = first << page_shift_; at < end; at += kMostBytes)
    posix_fadvise(fd_, at, std::min(end - at, kMostBytes), POSIX_FADV_WILLNEED);
}

void FilePages::Await(int64_t page) {
  [[maybe_unused]] const std::byte touched =
      *static_cast<const volatile std::byte*>(&mapping_[page << page_shift_]);
  if (can_verify_)
    warm_[page / 64].fetch_or(uint64_t{1} << (page % 64),
                              std::memory_order_relaxed);
}

void FilePages::NoteRead(int64_t page) {
  const int64_t table = page / pages_per_table_;
  const MutexLock lock(mutex_);
  if (has_table_[table]) return;
  has_table_[table] = true;
  tables_.push_back(table);
  if (tables_.size() <= most_tables_) return;
  FreeTable(tables_.front());
  has_table_[tables_.front()] = false;
  tables_.pop_front();
}

void FilePages::FreeTable(int64_t table) {
  const int64_t first = table * pages_per_table_;
  for (auto& word : std::span(warm_).subspan(first / 64, pages_per_table_ / 64))
    word.store(0, std::memory_order_relaxed);
  // A new mapping of the same bytes takes the old one's place, and no reader
  // can tell. It is made elsewhere, since a MAP_FIXED that fails leaves a hole.
  const int64_t offset = first << page_shift_;
  const int64_t size =
      std::min(pages_per_table_ << page_shift_, std::ssize(mapping_) - offset);
  void* const fresh = mmap(nullptr, size, PROT_READ, MAP_SHARED, fd_, offset);
  if (fresh != MAP_FAILED &&
      mremap(fresh, size, size, MREMAP_MAYMOVE | MREMAP_FIXED,
             &mapping_[offset]) == MAP_FAILED)
    munmap(fresh, size);
}

}  // namespace gatherd
