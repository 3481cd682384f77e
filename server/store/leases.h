#ifndef GATHERD_SERVER_STORE_LEASES_H_
#define GATHERD_SERVER_STORE_LEASES_H_

#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "base/random_id.h"

namespace gatherd {

// Which lease owns which unnamed tensors, and what became of those that are
// gone. The ids of a lease and of its tensors start alike, with a tag that is
// no secret and that also names this process. Not thread-safe.
class Leases {
 public:
  static absl::string_view TagOf(absl::string_view id);

  // Returns the id of a new lease.
  std::string Open();

  // Whether `lease` is open, and wants the outputs of this `ticket`.
  absl::Status CheckTakes(const std::string& lease, uint64_t ticket) const;

  // After CheckTakes. Returns the id for a new tensor.
  std::string Add(const std::string& lease, uint64_t ticket);

  // Forgets a tensor, whichever lease owns it.
  void Remove(const std::string& id);

  bool OwnsAny(const std::string& lease) const;

  // These two return the ids of the tensors that are to go. WhyGone will
  // give the `cause`.
  std::vector<std::string> Release(const std::string& lease,
                                   std::span<const std::string> ids,
                                   std::span<const uint64_t> tickets);
  std::vector<std::string> End(const std::string& lease, std::string cause);

  // Says why the lease or the tensor with this id does not exist.
  std::string WhyGone(absl::string_view id) const;

 private:
  struct Lease {
    std::string id;
    absl::flat_hash_map<std::string, uint64_t> tensors = {};  // With tickets.
    absl::btree_set<uint64_t> given_up = {};                  // Tickets.
  };

  const Lease* Find(const std::string& lease) const;  // Null unless it is open.

  const std::string process_ = RandomId();
  absl::flat_hash_map<std::string, Lease> open_;          // By tag.
  absl::flat_hash_map<std::string, std::string> causes_;  // Likewise.
  std::deque<std::string> ended_;  // Their tags, the oldest first.
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_STORE_LEASES_H_
