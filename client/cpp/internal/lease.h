#ifndef GATHERD_CLIENT_CPP_INTERNAL_LEASE_H_
#define GATHERD_CLIENT_CPP_INTERNAL_LEASE_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "client/cpp/internal/chore.h"
#include "client/cpp/internal/routes.h"

namespace gatherd::internal {

// What owns a client's unnamed tensors. In the background it frees those that
// are no longer needed, and resumes itself after a broken connection.
// Thread-safe.
class Lease {
 public:
  // `routes` must outlive it.
  explicit Lease(Routes& routes) : routes_(routes) {}

  // Returns its id, opening a lease if there is none but `ended`.
  Task<absl::StatusOr<std::string>> Id(std::string ended, Patience& patience);

  uint64_t NewTicket() { return ++last_ticket_; }

  // These never wait for the server. The second is for a request that got no
  // answer.
  void Release(std::string id);
  void ReleaseTicket(uint64_t ticket);

  bool has_releases() const { return has_releases_; }

  // Sends them now. What fails stays for later.
  Task<absl::Status> SendReleases(Connection& connection, Patience& patience);

  // Tries briefly to tell the server. If that fails, the lease runs out.
  void End();

 private:
  // Opens a lease, or resumes the `known` one. Returns the id that is then
  // current, which is another's if another call was quicker.
  Task<absl::StatusOr<std::string>> Hold(std::string known, bool resume,
                                         Patience& patience);
  void KeepUp(const std::stop_token& stop);

  Routes& routes_;
  std::atomic<uint64_t> last_ticket_ = 0;
  std::atomic<bool> has_releases_ = false;

  Mutex mutex_;
  std::string id_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<HeldCall> call_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> released_ids_ ABSL_GUARDED_BY(mutex_);
  std::set<uint64_t> released_tickets_ ABSL_GUARDED_BY(mutex_);
  bool ended_ ABSL_GUARDED_BY(mutex_) = false;
  std::unique_ptr<Chore> keeper_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_LEASE_H_
