#ifndef GATHERD_SERVER_ASYNC_REQUESTER_H_
#define GATHERD_SERVER_ASYNC_REQUESTER_H_

#include <chrono>
#include <cstdint>
#include <stop_token>

namespace gatherd {

// Tells apart those who take turns at a queue. 0 is the server itself.
using ClientId = uint64_t;

// On whose behalf some work is done.
struct Requester {
  std::stop_token stop = {};  // Says that it is no longer wanted.
  ClientId client = 0;

  // These two travel with calls to other shards. The first such call chooses
  // the id, which the log then uses too.
  std::chrono::system_clock::time_point deadline =
      std::chrono::system_clock::time_point::max();
  mutable uint64_t id = 0;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ASYNC_REQUESTER_H_
