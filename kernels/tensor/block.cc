#include "kernels/tensor/block.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "absl/strings/str_cat.h"

namespace gatherd {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kHugePage = int64_t{2} << 20;
// A multiple of every page size. Below it, malloc's own free lists do well.
constexpr int64_t kSmallestMapping = int64_t{64} << 10;

int64_t RoundUp(int64_t value, int64_t unit) {
  return (value + unit - 1) / unit * unit;
}

void* Map(int64_t size, int flags, int fd) {
  void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, fd, 0);
  return address == MAP_FAILED ? nullptr : address;
}

}  // namespace

int64_t Block::CapacityFor(int64_t size, Sharing sharing) {
  size = std::max<int64_t>(size, 1);
  // Ending on a huge page saves faults, and is worth an eighth more memory.
  if (const int64_t whole = RoundUp(size, kHugePage); whole - size <= size / 8)
    return whole;
  const bool mapped = sharing == Sharing::kShared || size >= kSmallestMapping;
  return RoundUp(size, mapped ? kSmallestMapping : kCacheLine);
}

absl::StatusOr<std::unique_ptr<Block>> Block::Create(int64_t capacity,
                                                     Sharing sharing) {
  std::unique_ptr<Block> block(new Block(capacity, sharing));
  void* data = nullptr;
  if (sharing == Sharing::kShared) {
    data = block->MapShared();
  } else {
    data = block->mapped() ? block->MapPrivate()
                           : std::aligned_alloc(kCacheLine, capacity);
  }
  if (data == nullptr) {
    const std::string cause = std::generic_category().message(errno);
    return absl::ResourceExhaustedError(
        absl::StrCat("cannot allocate ", capacity, " bytes: ", cause));
  }
  block->data_ = static_cast<std::byte*>(data);
  return block;
}

Block::~Block() {
  if (fd_ >= 0) close(fd_);
  if (!mapped()) {
    std::free(data_);
  } else if (data_ != nullptr) {
    munmap(data_, capacity_);
  }
}

bool Block::mapped() const { return capacity_ >= kSmallestMapping; }

void* Block::MapPrivate() const {
  constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS;
  if (capacity_ < kHugePage) return Map(capacity_, kFlags, -1);

  // Huge pages need an aligned address, so map one too many and trim the ends.
  auto* raw = static_cast<std::byte*>(Map(capacity_ + kHugePage, kFlags, -1));
  if (raw == nullptr) return nullptr;
  const auto address = reinterpret_cast<intptr_t>(raw);
  const int64_t lead = RoundUp(address, kHugePage) - address;
  if (lead > 0) munmap(raw, lead);
  munmap(raw + lead + capacity_, kHugePage - lead);
  madvise(raw + lead, capacity_, MADV_HUGEPAGE);
  return raw + lead;
}

void* Block::MapShared() {
  fd_ = memfd_create("gatherd", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (fd_ < 0 || ftruncate(fd_, capacity_) != 0 ||
      fcntl(fd_, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return nullptr;
  }
  return Map(capacity_, MAP_SHARED, fd_);
}

}  // namespace gatherd
