// Takes the place of libc's file calls, by LD_PRELOAD. Each goes on to another
// of libc's names for the same thing.

#undef _FORTIFY_SOURCE  // It defines some of them inline.

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdarg>
#include <cstdio>
#include <filesystem>
#include <string>
#include <system_error>

#include "tests/standins/disk/disk.h"

namespace {

using gatherd::standin::CallDisk;
using gatherd::standin::DiskOp;

std::string PathOf(int fd) {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(fd),
                                       ignored);
}

}  // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name,modernize-avoid-variadic-functions)
extern "C" {

int mkdir(const char* path, mode_t mode) noexcept {
  return CallDisk({DiskOp::kMakeFolder, path},
                  [&] { return mkdirat(AT_FDCWD, path, mode); });
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const bool creates =
      (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  const mode_t mode = creates ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return CallDisk({DiskOp::kOpen, path, flags},
                  [&] { return openat(AT_FDCWD, path, flags, mode); });
}

ssize_t pread(int fd, void* bytes, size_t size, off_t offset) {
  return CallDisk({DiskOp::kRead, PathOf(fd)},
                  [&] { return pread64(fd, bytes, size, offset); });
}

ssize_t pwrite(int fd, const void* bytes, size_t size, off_t offset) {
  const std::string_view data(static_cast<const char*>(bytes), size);
  return CallDisk({DiskOp::kWrite, PathOf(fd), offset + std::ssize(data), data},
                  [&] { return pwrite64(fd, bytes, size, offset); });
}

int ftruncate(int fd, off_t size) noexcept {
  return CallDisk({DiskOp::kTruncate, PathOf(fd), size},
                  [&] { return ftruncate64(fd, size); });
}

int fallocate(int fd, int mode, off_t offset, off_t size) {
  return CallDisk({DiskOp::kAllocate, PathOf(fd), offset + size},
                  [&] { return fallocate64(fd, mode, offset, size); });
}

int fdatasync(int fd) {
  return CallDisk({DiskOp::kFlush, PathOf(fd)},
                  [&] { return syscall(SYS_fdatasync, fd); });
}

int fsync(int fd) {
  return CallDisk({DiskOp::kFlush, PathOf(fd)},
                  [&] { return syscall(SYS_fsync, fd); });
}

int rename(const char* from, const char* to) noexcept {
  return CallDisk({DiskOp::kRename, from, 0, to},
                  [&] { return renameat(AT_FDCWD, from, AT_FDCWD, to); });
}

int unlink(const char* path) noexcept {
  return CallDisk({DiskOp::kUnlink, path},
                  [&] { return unlinkat(AT_FDCWD, path, 0); });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name,modernize-avoid-variadic-functions)
#pragma GCC visibility pop
