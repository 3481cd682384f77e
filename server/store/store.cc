// Methods that remove tensors declare a holder before the lock, so that the
// memory is freed after the lock is released.

#include "server/store/store.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/random_id.h"
#include "base/status.h"

namespace gatherd {
namespace {

absl::Status NotFound(const ResidentKey& key) {
  return WithReason(
      Reason::kNoSuchTensor,
      absl::NotFoundError(
          key.named ? absl::StrCat("there is no tensor named ", Quote(key.text))
                    : "the unnamed tensor is gone: it was dropped, its client "
                      "closed, or the server restarted"));
}

}  // namespace

std::string Store::OpenLease() {
  std::string lease = RandomId();
  const MutexLock lock(mutex_);
  leases_.try_emplace(lease);
  return lease;
}

void Store::CloseLease(const std::string& lease) {
  std::vector<ResidentPtr> dropped;
  const MutexLock lock(mutex_);
  const auto closed = leases_.extract(lease);
  if (!closed) return;
  for (const ResidentKey& key : closed.mapped())
    dropped.push_back(std::move(residents_.extract(key).mapped()));
}

absl::StatusOr<Store::Committed> Store::Commit(
    std::vector<Resident> residents, const std::string& lease,
    std::span<const std::string> outdated) {
  Committed committed;
  if (residents.empty() && outdated.empty()) return committed;
  bool needs_lease = false;
  for (Resident& resident : residents) {
    if (resident.key.named) continue;
    resident.key.text = RandomId();
    resident.lease = lease;
    needs_lease = true;
  }

  const MutexLock lock(mutex_);
  const auto owner = leases_.find(lease);
  if (needs_lease && owner == leases_.end()) {
    return WithReason(
        Reason::kLeaseEnded,
        absl::FailedPreconditionError(
            "the lease has ended, so it cannot own an unnamed tensor"));
  }
  absl::flat_hash_set<ResidentKey> leaving;
  for (const std::string& name : outdated) {
    const auto entry = residents_.find(ResidentKey{.text = name});
    if (entry != residents_.end() && entry->second->from_file)
      leaving.insert(entry->first);
  }
  int64_t count = std::ssize(residents_) - std::ssize(leaving);
  for (const Resident& resident : residents)
    count +=
        !residents_.contains(resident.key) || leaving.contains(resident.key)
            ? 1
            : 0;
  GATHERD_RETURN_IF_ERROR(CheckLimit("tensors with the new ones", count,
                                     max_tensors_, "--max-tensors"));

  for (const ResidentKey& key : leaving)
    committed.removed.push_back(residents_.extract(key).mapped());
  for (Resident& resident : residents) {
    resident.generation = ++generation_;
    if (!resident.key.named) owner->second.insert(resident.key);
    const ResidentPtr& stored = committed.stored.emplace_back(
        std::make_shared<Resident>(std::move(resident)));
    if (ResidentPtr old = std::exchange(residents_[stored->key], stored))
      committed.removed.push_back(std::move(old));
  }
  return committed;
}

absl::StatusOr<std::vector<ResidentPtr>> Store::Find(
    std::span<const ResidentKey> keys) const {
  std::vector<ResidentPtr> found;
  found.reserve(keys.size());
  const MutexLock lock(mutex_);
  for (const ResidentKey& key : keys) {
    const auto entry = residents_.find(key);
    if (entry == residents_.end()) return NotFound(key);
    found.push_back(entry->second);
  }
  return found;
}

std::vector<ResidentPtr> Store::List() const {
  std::vector<ResidentPtr> named;
  {
    const MutexLock lock(mutex_);
    for (const auto& [key, resident] : residents_) {
      if (key.named) named.push_back(resident);
    }
  }
  std::ranges::sort(named, [](const auto& a, const auto& b) {
    return a->key.text < b->key.text;
  });
  return named;
}

Store::Totals Store::totals() const {
  const MutexLock lock(mutex_);
  Totals totals{.tensors = std::ssize(residents_)};
  for (const auto& [key, resident] : residents_)
    totals.bytes += resident->data.bytes().size();
  return totals;
}

absl::Status Store::Drop(const ResidentKey& key) {
  ResidentPtr dropped;
  const MutexLock lock(mutex_);
  auto entry = residents_.extract(key);
  if (!entry) return NotFound(key);
  dropped = std::move(entry.mapped());
  if (!key.named) leases_[dropped->lease].erase(key);
  return absl::OkStatus();
}

}  // namespace gatherd
