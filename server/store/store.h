#ifndef GATHERD_SERVER_STORE_STORE_H_
#define GATHERD_SERVER_STORE_STORE_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "kernels/tensor/key.h"
#include "kernels/tensor/tensor.h"
#include "server/devices/device.h"
#include "server/store/leases.h"

namespace gatherd {

// A name that a client chose, or the unguessable id of an unnamed tensor.
struct ResidentKey {
  bool named = true;
  std::string text;

  bool operator==(const ResidentKey&) const = default;

  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const ResidentKey& key) {
    return Hash::combine(std::move(hash), key.named, key.text);
  }
};

struct Resident {
  ResidentKey key;
  TensorType type;
  Device* device = nullptr;
  Snapshot data;                               // Pinned for that device.
  Convention convention = Convention::kNumpy;  // Of the library that made it.
  bool from_file = false;  // Or else it is as a client left it.
  uint64_t generation = 0;
  // The server's history, once it has been written to.
  uint64_t written_in = 0;
  // The store takes this; see Storage::Claim.
  std::shared_ptr<const void> claim = nullptr;
};

// One generation of a tensor. It stays readable after a drop, a put or a write.
using ResidentPtr = std::shared_ptr<const Resident>;

// The tensors that live on the server. Thread-safe; each method is atomic.
// Only the Committer commits.
class Store {
 public:
  explicit Store(int64_t max_tensors) : max_tensors_(max_tensors) {}

  // Returns the id of a new lease.
  std::string OpenLease();

  // Fails if it has ended, and says why.
  absl::Status CheckLease(const std::string& lease) const;

  bool LeaseOwnsAny(const std::string& lease) const;

  // These drop some or all of a lease's tensors, as Leases says, and return
  // them.
  std::vector<ResidentPtr> Release(const std::string& lease,
                                   std::span<const std::string> ids,
                                   std::span<const uint64_t> tickets);
  std::vector<ResidentPtr> EndLease(const std::string& lease,
                                    std::string cause);

  struct Update {
    std::vector<Resident> stored = {};
    std::string lease = {};  // Of those among them that are unnamed.
    uint64_t ticket = 0;
    std::vector<ResidentKey> dropped = {};
    std::vector<std::string> outdated = {};  // Dropped if they are from files.
    std::vector<Resident> written = {};      // Their next generations.
  };

  struct Committed {
    std::vector<ResidentPtr> stored;
    std::vector<ResidentPtr> removed;  // Replaced or dropped.
  };

  // Fails if a tensor to drop is missing, a client would remove a sharded one,
  // the tensors would be too many, or the lease is needed and does not take
  // them.
  absl::Status Check(const Update& update) const;

  // Follows Check, and cannot fail: what a lease has let go of meanwhile counts
  // as gone just after. Fills in the generations, and the unnamed tensors' ids.
  Committed Commit(Update update);

  // By name, why tensors of the operator's files are not served. Whoever asks
  // for one is told.
  void SetSkipped(absl::flat_hash_map<std::string, std::string> causes);

  // NOT_FOUND unless all of them exist.
  absl::StatusOr<std::vector<ResidentPtr>> Find(
      std::span<const ResidentKey> keys) const;

  // The named tensors, sorted by name.
  std::vector<ResidentPtr> List() const;

  struct Totals {
    int64_t tensors = 0;
    int64_t bytes = 0;  // Without those of mapped files and other shards.
  };
  Totals totals() const;

 private:
  absl::Status CheckRemovable(const ResidentKey& key) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status NotFound(const ResidentKey& key) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::vector<ResidentKey> Leaving(const Update& update) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::vector<ResidentPtr> TakeUnnamed(std::span<const std::string> ids)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const int64_t max_tensors_;
  mutable Mutex mutex_;
  absl::flat_hash_map<ResidentKey, ResidentPtr> residents_
      ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, std::string> skipped_
      ABSL_GUARDED_BY(mutex_);
  Leases leases_ ABSL_GUARDED_BY(mutex_);
  uint64_t generation_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_STORE_STORE_H_
