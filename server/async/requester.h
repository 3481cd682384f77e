#ifndef GATHERD_SERVER_ASYNC_REQUESTER_H_
#define GATHERD_SERVER_ASYNC_REQUESTER_H_

#include <cstdint>
#include <stop_token>

namespace gatherd {

// Tells apart those who take turns at a queue. 0 is the server itself.
using ClientId = uint64_t;

// On whose behalf some work is done.
struct Requester {
  std::stop_token stop = {};  // Says that it is no longer wanted.
  ClientId client = 0;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ASYNC_REQUESTER_H_
