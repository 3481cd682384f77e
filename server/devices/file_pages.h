#ifndef GATHERD_SERVER_DEVICES_FILE_PAGES_H_
#define GATHERD_SERVER_DEVICES_FILE_PAGES_H_

#include <unistd.h>

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "base/mutex.h"

namespace gatherd {

// Knows which pages of a file's mapping are warm, that is, can be read without
// a fault, and brings the others in. Thread-safe.
//
// Asking the kernel about a page costs many times what reading a row does. So
// this remembers the pages that it has brought in, and has readers check a
// sample of those. Once the kernel has taken one back, it forgets them all.
class FilePages {
 public:
  // `mapping` is all of the file, and starts on a huge page if it has one.
  FilePages(int fd, std::span<const std::byte> mapping,
            int64_t page_table_bytes);

  int64_t PageOf(const std::byte* byte) const {
    return (byte - mapping_.data()) >> page_shift_;
  }

  bool SeemsWarm(int64_t page) const {
    return (warm_[page / 64].load(std::memory_order_relaxed) >> (page % 64) &
            1) != 0;
  }

  // Another number each time, for choosing the sample.
  uint64_t NextTurn() { return turns_.fetch_add(1, std::memory_order_relaxed); }

  // Checks a page that seems warm with the kernel. Returns whether it is.
  bool Verify(int64_t page);

  // Starts reading consecutive pages from the disk.
  void Request(int64_t first, int64_t count) const;

  // Waits until a page is warm.
  void Await(int64_t page);

  // Follows the reading of a page that was cold. The kernel never frees the
  // page tables of a mapping, which take 1/512 of its size, so the oldest give
  // way here.
  void NoteRead(int64_t page);

 private:
  void FreeTable(int64_t table);

  const int fd_;
  const std::span<const std::byte> mapping_;
  const int page_shift_ = std::countr_zero<unsigned>(getpagesize());
  const int64_t pages_per_table_ = getpagesize() / int64_t{sizeof(uint64_t)};
  const size_t most_tables_;
  const bool can_verify_;  // If not, no page ever seems warm.
  std::vector<std::atomic<uint64_t>> warm_;
  std::atomic<uint64_t> turns_ = 0;
  Mutex mutex_;
  std::deque<int64_t> tables_ ABSL_GUARDED_BY(mutex_);  // The oldest first.
  std::vector<bool> has_table_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_DEVICES_FILE_PAGES_H_
