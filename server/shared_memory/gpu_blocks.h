

#ifndef GATHERD_SERVER_SHARED_MEMORY_GPU_BLOCKS_H_
#define GATHERD_SERVER_SHARED_MEMORY_GPU_BLOCKS_H_

#include <cstdint>
#include <list>
#include <optional>

#include "base/unique_fd.h"
#include "server/devices/device.h"

namespace gatherd {

// The blocks of GPU memory that one client has passed. The server only holds
// their descriptors; a worker finds out whether they are what they claim to be.
class GpuBlocks {
 public:
  // Past this, the least recently used is forgotten.
  static constexpr size_t kMaxBlocks = 64;

  void Add(uint64_t id, int64_t size, UniqueFd fd);
  void Forget(uint64_t id);

  // A block belongs to the device that it is first found for.
  std::optional<Snapshot> Find(uint64_t id, Device& device);

 private:
  struct Entry {
    uint64_t id;
    int64_t size;
    UniqueFd fd;  // Until it moves into `block`.
    Device* device = nullptr;
    Snapshot block = {};
  };

  std::list<Entry> entries_;  // The most recently used comes first.
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_SHARED_MEMORY_GPU_BLOCKS_H_
