#ifndef GATHERD_CLIENT_CPP_INTERNAL_WRITERS_H_
#define GATHERD_CLIENT_CPP_INTERNAL_WRITERS_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "base/random_id.h"
#include "gatherd/v1/gatherd.pb.h"

namespace gatherd::internal {

// Gives each request with writes its id. The server remembers one number for
// each writer, so there are only as many as there are such requests at once.
// Thread-safe.
class Writers {
 public:
  // Its history is still to be set.
  v1::WriteId Take() {
    v1::WriteId id;
    if (const MutexLock lock(mutex_); !idle_.empty()) {
      id = std::move(idle_.back());
      idle_.pop_back();
    }
    if (id.writer().empty()) id.set_writer(RandomId());
    id.set_number(id.number() + 1);
    return id;
  }

  // Once the request will not be sent again.
  void GiveBack(v1::WriteId id) {
    const MutexLock lock(mutex_);
    idle_.push_back(std::move(id));
  }

 private:
  Mutex mutex_;
  std::vector<v1::WriteId> idle_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_WRITERS_H_
