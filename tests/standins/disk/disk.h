// A disk that records each call, and fails those that a test names. From the
// record, tests/support/disk.py works out what a power loss would leave.
//
// $GATHERD_STANDIN_DISK is a folder, with these entries:
//   mount/  The disk. Calls on other paths pass through.
//   calls   A line for each call so far, of this process and of earlier ones.
//   faults  Its n-th byte is the errno with which the n-th call fails, or 0.
//   full    While it exists, no file can grow past the room that it has.

#ifndef GATHERD_TESTS_STANDINS_DISK_DISK_H_
#define GATHERD_TESTS_STANDINS_DISK_DISK_H_

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace gatherd::standin {

enum class DiskOp : char {
  kMakeFolder = 'm',
  kOpen = 'o',
  kRead = 'r',
  kWrite = 'w',
  kTruncate = 't',
  kAllocate = 'a',
  kFlush = 'f',
  kRename = 'n',
  kUnlink = 'u',
};

struct DiskCall {
  DiskOp op;
  std::string path;
  int64_t number = 0;          // Where the affected bytes end, or open's flags.
  std::string_view data = {};  // The bytes to write, or the new path.
};

// Returns what `perform` does, or else -1 with errno set. Calls on the disk
// take turns, and a flush is only recorded.
int64_t CallDisk(const DiskCall& call, const std::function<int64_t()>& perform);

}  // namespace gatherd::standin

#endif  // GATHERD_TESTS_STANDINS_DISK_DISK_H_
