#ifndef GATHERD_SERVER_RPC_LEASE_HOLDERS_H_
#define GATHERD_SERVER_RPC_LEASE_HOLDERS_H_

#include <sys/types.h>

#include <chrono>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "base/process.h"
#include "gatherd/v1/gatherd.pb.h"
#include "server/async/periodic.h"
#include "server/engine/engine.h"
#include "server/rpc/call.h"

namespace gatherd {

// Decides when leases end: not while a call holds them, nor while their client
// may yet come back. Thread-safe. Ending one may take a while.
class LeaseHolders {
 public:
  LeaseHolders(Engine& engine, std::chrono::milliseconds grace);

  // Opens or resumes a lease for `call`, and returns its id. LetGo must follow.
  absl::StatusOr<std::string> Hold(const v1::OpenLeaseRequest& request,
                                   const Call& call);
  void LetGo(const std::string& lease, const Call& call);

  // At its client's wish.
  void Close(const std::string& lease);

 private:
  using Clock = std::chrono::steady_clock;

  struct Holding {
    bool IsOrphaned() const { return pid > 0 && HasEnded(pid); }

    // After a break that only the client has seen, there are two.
    int calls = 0;
    bool resumable = false;
    pid_t pid = 0;  // The client's, if this process can see it.
    std::string peer = {};
  };

  // Ends the lease if it has no call, or regardless if it is `closed`.
  void End(const std::string& lease, const std::string& cause,
           bool closed = false);
  void EndAbandoned();
  // A dead client's forked child may keep its gRPC socket, and so its call.
  void EndOrphaned();

  Engine& engine_;
  const std::chrono::milliseconds grace_;
  const std::string process_space_;
  Mutex mutex_;
  absl::flat_hash_map<std::string, Holding> holdings_ ABSL_GUARDED_BY(mutex_);
  // Those without a call, and when they end.
  absl::flat_hash_map<std::string, Clock::time_point> deadlines_
      ABSL_GUARDED_BY(mutex_);
  Periodic sweeper_;
  Periodic orphan_sweeper_;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_LEASE_HOLDERS_H_
