#ifndef GATHERD_SERVER_SHARDS_FETCHER_H_
#define GATHERD_SERVER_SHARDS_FETCHER_H_

#include <cstdint>
#include <deque>
#include <vector>

#include "absl/status/statusor.h"
#include "base/task.h"
#include "kernels/plan/runs.h"
#include "server/async/thread_pool.h"
#include "server/devices/pass.h"
#include "server/shards/peers.h"

namespace gatherd {

// Runs one request's passes whose sources are sharded. It fetches what a window
// of their outputs reads, and computes those by ordinary plans on that excerpt.
class Fetcher {
 public:
  // The passes, and the other arguments, must outlive it.
  Fetcher(std::vector<const Pass*> passes, const MemoryPool& pool,
          TimeSlice& slice, const Requester& requester);

  // Computes the next part of the outputs: `range` of the pass that it is in.
  Task<absl::Status> Run(Range range, Buffer destination);

 private:
  // A place in the passes' outputs.
  struct Cursor {
    size_t pass = 0;
    int64_t element = 0;
  };

  // A range of a pass's output, which `local` gives from `shift` elements
  // earlier on.
  struct Piece {
    const Pass* whole = nullptr;
    Range range;
    Reads reads;
    Pass local;
    int64_t shift = 0;
  };

  Task<absl::Status> FetchWindow();

  // Does what the excerpt's pass leaves out: guards and pooling.
  Task<absl::Status> Complete(Piece& piece);

  const std::vector<const Pass*> passes_;
  const MemoryPool& pool_;
  TimeSlice& slice_;
  const Requester& requester_;
  int64_t window_bytes_ = kMaxShardReadBytes;
  Cursor next_;  // The first that has not been fetched.
  std::deque<Piece> window_;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_SHARDS_FETCHER_H_
