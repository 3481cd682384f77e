#include "server/shared_memory/kept_blocks.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>

#include <utility>

#include "absl/strings/str_cat.h"

namespace gatherd {

UniqueFd OpenForClient(const Buffer& block) {
  UniqueFd fd(open(absl::StrCat("/proc/self/fd/", block.fd()).c_str(),
                   O_RDWR | O_CLOEXEC));
  if (!fd.valid() || flock(fd.get(), LOCK_SH | LOCK_NB) != 0) return {};
  return fd;
}

void DiscardPages(const Buffer& block) {
  madvise(block.data(), block.size(), MADV_REMOVE);
}

void KeptBlocks::Add(Buffer block) {
  const MutexLock lock(mutex_);
  blocks_.push_back(std::move(block));
}

int64_t KeptBlocks::FreeAbandoned() {
  std::list<Buffer> abandoned;
  {
    const MutexLock lock(mutex_);
    for (auto next = blocks_.begin(); next != blocks_.end();) {
      const auto block = next++;
      if (flock(block->fd(), LOCK_EX | LOCK_NB) == 0)
        abandoned.splice(abandoned.end(), blocks_, block);
    }
  }
  int64_t bytes = 0;
  for (const Buffer& block : abandoned) {
    // A client that only lifted the lock must not keep them at our cost.
    DiscardPages(block);
    bytes += block.size();
  }
  return bytes;
}

}  // namespace gatherd
