// Methods that remove tensors declare a holder before the lock, so that the
// memory is freed after the lock is released.

#include "server/store/store.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace gatherd {

std::string Store::OpenLease() {
  const MutexLock lock(mutex_);
  return leases_.Open();
}

absl::Status Store::CheckLease(const std::string& lease) const {
  const MutexLock lock(mutex_);
  return leases_.CheckTakes(lease, /*ticket=*/0);
}

bool Store::LeaseOwnsAny(const std::string& lease) const {
  const MutexLock lock(mutex_);
  return leases_.OwnsAny(lease);
}

std::vector<ResidentPtr> Store::Release(const std::string& lease,
                                        std::span<const std::string> ids,
                                        std::span<const uint64_t> tickets) {
  const MutexLock lock(mutex_);
  return TakeUnnamed(leases_.Release(lease, ids, tickets));
}

std::vector<ResidentPtr> Store::EndLease(const std::string& lease,
                                         std::string cause) {
  const MutexLock lock(mutex_);
  return TakeUnnamed(leases_.End(lease, std::move(cause)));
}

absl::StatusOr<Store::Committed> Store::Commit(
    std::vector<Resident> residents, const std::string& lease, uint64_t ticket,
    std::span<const std::string> outdated) {
  Committed committed;
  if (residents.empty() && outdated.empty()) return committed;
  const bool needs_lease = std::ranges::any_of(
      residents, [](const Resident& resident) { return !resident.key.named; });

  const MutexLock lock(mutex_);
  if (needs_lease) GATHERD_RETURN_IF_ERROR(leases_.CheckTakes(lease, ticket));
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
    if (!resident.key.named) resident.key.text = leases_.Add(lease, ticket);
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
  if (!key.named) leases_.Remove(key.text);
  return absl::OkStatus();
}

absl::Status Store::NotFound(const ResidentKey& key) const {
  return WithReason(
      Reason::kNoSuchTensor,
      absl::NotFoundError(
          key.named
              ? absl::StrCat("there is no tensor named ", Quote(key.text))
              : "the unnamed tensor is gone: " + leases_.WhyGone(key.text)));
}

std::vector<ResidentPtr> Store::TakeUnnamed(std::span<const std::string> ids) {
  std::vector<ResidentPtr> taken;
  taken.reserve(ids.size());
  for (const std::string& id : ids)
    taken.push_back(
        std::move(residents_.extract(ResidentKey{false, id}).mapped()));
  return taken;
}

}  // namespace gatherd
