#ifndef GATHERD_SERVER_SHARED_MEMORY_KEPT_BLOCKS_H_
#define GATHERD_SERVER_SHARED_MEMORY_KEPT_BLOCKS_H_

#include <cstdint>
#include <list>

#include "base/mutex.h"
#include "base/unique_fd.h"
#include "kernels/tensor/buffer.h"

namespace gatherd {

// Opens a block's memfd afresh, to send to a client. That description holds a
// lock, which the kernel lifts once no process has it open or mapped any more.
// Not valid if it fails.
UniqueFd OpenForClient(const Buffer& block);

// Frees a block's pages, although a client may still map them.
void DiscardPages(const Buffer& block);

// The blocks that no arena will use again, but that a client may still read: it
// has closed or forked while it held results. The server's cgroup pays for
// their pages until they are really gone, so until then they stay in the
// budget. Thread-safe.
class KeptBlocks {
 public:
  void Add(Buffer block);

  // Frees those that nobody has any more, and returns their size.
  int64_t FreeAbandoned();

 private:
  Mutex mutex_;
  std::list<Buffer> blocks_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_SHARED_MEMORY_KEPT_BLOCKS_H_
