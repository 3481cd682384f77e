#include "kernels/tensor/block.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "base/descriptor_limit.h"
#include "base/status.h"

namespace gatherd {
namespace {

constexpr int64_t kHugePage = int64_t{2} << 20;

int64_t RoundUp(int64_t value, int64_t unit) {
  return (value + unit - 1) / unit * unit;
}

constexpr int kReadWrite = PROT_READ | PROT_WRITE;

// MADV_COLLAPSE, of Linux 6.1, which glibc 2.36 does not name.
constexpr int kAdviseCollapse = 25;

void* Map(void* address, int64_t size, int protection, int flags, int fd) {
  address = mmap(address, size, protection, flags, fd, 0);
  return address == MAP_FAILED ? nullptr : address;
}

}  // namespace

void* MapAligned(int64_t size, int protection, int flags, int fd) {
  if (size < kHugePage) return Map(nullptr, size, protection, flags, fd);
  // Reserves a huge page too many, and trims the ends.
  size = RoundUp(size, getpagesize());
  auto* raw = static_cast<std::byte*>(Map(nullptr, size + kHugePage, PROT_NONE,
                                          MAP_PRIVATE | MAP_ANONYMOUS, -1));
  if (raw == nullptr) return nullptr;
  const auto address = reinterpret_cast<intptr_t>(raw);
  const int64_t lead = RoundUp(address, kHugePage) - address;
  if (lead > 0) munmap(raw, lead);
  munmap(raw + lead + size, kHugePage - lead);
  void* mapped = Map(raw + lead, size, protection, flags | MAP_FIXED, fd);
  if (mapped == nullptr) munmap(raw + lead, size);
  return mapped;
}

int64_t Block::CapacityFor(int64_t size) {
  size = std::max<int64_t>(size, 1);
  // Ending on a huge page saves faults, and is worth an eighth more memory.
  if (const int64_t whole = RoundUp(size, kHugePage); whole - size <= size / 8)
    return whole;
  return RoundUp(size, kSmallest);
}

absl::StatusOr<std::unique_ptr<Block>> Block::Create(int64_t capacity,
                                                     Sharing sharing) {
  std::unique_ptr<Block> block(new Block(capacity, sharing));
  void* const data =
      sharing == Sharing::kPrivate ? block->MapPrivate() : block->MapShared();
  if (data == nullptr) {
    const std::string cause = std::generic_category().message(errno);
    return OutOfMemoryError(
        absl::StrCat("cannot allocate ", capacity, " bytes: ", cause));
  }
  block->data_ = static_cast<std::byte*>(data);
  return block;
}

Block::~Block() {
  if (fd_ >= 0) close(fd_);
  if (data_ != nullptr) munmap(data_, capacity_);
}

std::shared_ptr<void> Block::AttachmentOf(
    const void* user, absl::FunctionRef<std::shared_ptr<void>()> make) {
  const MutexLock lock(mutex_);
  for (const auto& [owner, attachment] : attachments_) {
    if (owner == user) return attachment;
  }
  return attachments_.emplace_back(user, make()).second;
}

void* Block::MapPrivate() const {
  void* data =
      MapAligned(capacity_, kReadWrite, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  if (data != nullptr && capacity_ >= kHugePage)
    madvise(data, capacity_, MADV_HUGEPAGE);
  return data;
}

void* Block::MapShared() {
  fd_ = memfd_create("gatherd", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (IsReservedDescriptor(fd_)) {
    errno = EMFILE;
    return nullptr;
  }
  if (fd_ < 0 || ftruncate(fd_, capacity_) != 0 ||
      fcntl(fd_, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return nullptr;
  }
  auto* data = static_cast<std::byte*>(
      MapAligned(capacity_, kReadWrite, MAP_SHARED, fd_));
  // Most systems give shared memory huge pages only when told to collapse it,
  // which needs one page present in each. Small pages take five times as long
  // to fault in.
  for (int64_t at = 0; data != nullptr && at + kHugePage <= capacity_;
       at += kHugePage) {
    data[at] = std::byte{0};
    if (madvise(data + at, kHugePage, kAdviseCollapse) != 0) break;
  }
  return data;
}

}  // namespace gatherd
