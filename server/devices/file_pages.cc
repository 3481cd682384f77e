#include "server/devices/file_pages.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <iterator>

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
      has_table_((std::ssize(mapping) >> page_shift_) / pages_per_table_ + 1) {
  warm_ = std::vector<std::atomic<uint64_t>>(has_table_.size() *
                                             pages_per_table_ / 64);
  IsPresent(0);  // While there are descriptors to be had.
}

void FilePages::Verify(int64_t page) {
  const uintptr_t first =
      reinterpret_cast<uintptr_t>(mapping_.data()) >> page_shift_;
  if (!SeemsWarm(page) || IsPresent(first + page)) return;
  for (std::atomic<uint64_t>& word : warm_)
    word.store(0, std::memory_order_relaxed);
}

void FilePages::Request(int64_t first, int64_t count) const {
  // The kernel cuts a request down to the disk's read-ahead, usually this.
  constexpr int64_t kMostBytes = 128 << 10;
  const int64_t end = (first + count) << page_shift_;
  for (int64_t at = first << page_shift_; at < end; at += kMostBytes)
    posix_fadvise(fd_, at, std::min(end - at, kMostBytes), POSIX_FADV_WILLNEED);
}

void FilePages::Await(int64_t page) {
  MakeRoomForTable(page / pages_per_table_);
  [[maybe_unused]] const std::byte touched =
      *static_cast<const volatile std::byte*>(&mapping_[page << page_shift_]);
  warm_[page / 64].fetch_or(uint64_t{1} << (page % 64),
                            std::memory_order_relaxed);
}

void FilePages::MakeRoomForTable(int64_t table) {
  const MutexLock lock(mutex_);
  if (has_table_[table]) return;
  has_table_[table] = true;
  tables_.push_back(table);
  if (tables_.size() <= most_tables_) return;

  const int64_t first = tables_.front() * pages_per_table_;
  has_table_[tables_.front()] = false;
  tables_.pop_front();
  for (auto& word : std::span(warm_).subspan(first / 64, pages_per_table_ / 64))
    word.store(0, std::memory_order_relaxed);
  // Mapping the same bytes again frees their table, and no reader can tell.
  const int64_t offset = first << page_shift_;
  const int64_t size =
      std::min(pages_per_table_ << page_shift_, std::ssize(mapping_) - offset);
  mmap(const_cast<std::byte*>(&mapping_[offset]), size, PROT_READ,
       MAP_SHARED | MAP_FIXED, fd_, offset);
}

}  // namespace gatherd
