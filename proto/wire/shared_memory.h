// The part of the protocol that passes shared memory between two processes on
// one host. docs/protocol.md describes the whole exchange.

#ifndef GATHERD_PROTO_WIRE_SHARED_MEMORY_H_
#define GATHERD_PROTO_WIRE_SHARED_MEMORY_H_

#include <cstdint>
#include <optional>

#include "base/unique_fd.h"

namespace gatherd::wire {

// Tensors lie in a block one after the other, each on a multiple of this.
inline constexpr int64_t kBlockAlignment = 64;

constexpr int64_t SpaceInBlock(int64_t size) {
  return (size + kBlockAlignment - 1) / kBlockAlignment * kBlockAlignment;
}

// Given an arena, results of this size go into a block.
inline constexpr int64_t kSmallestSharedResult = 16 << 10;

// Up to this, a result crosses a ring faster than a block is lent and released,
// so a client that can foresee its size names no arena.
inline constexpr int64_t kSmallResultBytes = 48 << 10;

// Whether results of `size` bytes may take a slot of the client's GPU memory.
inline constexpr int64_t kSmallestGpuSlot = 4 << 10;
constexpr bool SuitsGpuSlot(int64_t size, int64_t slot) {
  return size <= slot && (slot / 2 <= size || slot <= kSmallestGpuSlot);
}

inline constexpr int kMaxGpuOffers = 64;

// A message on an arena's socket.
struct Notice {
  enum Kind : int64_t {  // NOLINT(performance-enum-size): leaves no padding.
    kNew = 1,            // From the server, with the block's memfd.
    kForget,             // From the server: the block will not be used again.
    kRelease,            // From the client: nothing views the block any more.
    kRetire,  // From the client: something may, so never touch it again.
    // From the client, about GPU memory of its own, which has other ids.
    kNewGpuBlock,  // With the block's descriptor.
    kForgetGpuBlock,
  };

  Kind kind = kNew;
  uint64_t block = 0;
  int64_t size = 0;
};

struct ReceivedNotice : Notice {
  UniqueFd memfd;
};

// Neither ever waits, given a non-blocking socket.
bool SendNotice(int socket, const Notice& notice, int memfd = -1);
std::optional<ReceivedNotice> ReceiveNotice(int socket);

}  // namespace gatherd::wire

#endif  // GATHERD_PROTO_WIRE_SHARED_MEMORY_H_
