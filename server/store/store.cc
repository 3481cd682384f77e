// Methods that remove tensors declare a holder before the lock, so that the
// memory is freed after the lock is released.

#include "server/store/store.h"

#include <algorithm>
#include <ranges>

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

absl::Status Store::Check(const Update& update) const {
  const bool needs_lease = std::ranges::any_of(
      update.stored,
      [](const Resident& resident) { return !resident.key.named; });
  const MutexLock lock(mutex_);
  if (needs_lease)
    GATHERD_RETURN_IF_ERROR(leases_.CheckTakes(update.lease, update.ticket));
  for (const ResidentKey& key : update.dropped) {
    if (!residents_.contains(key)) return NotFound(key);
    GATHERD_RETURN_IF_ERROR(CheckRemovable(key));
  }
  for (const Resident& resident : update.stored) {
    if (!resident.from_file)
      GATHERD_RETURN_IF_ERROR(CheckRemovable(resident.key));
  }
  const auto leaving =
      std::ranges::to<absl::flat_hash_set<ResidentKey>>(Leaving(update));
  const int64_t added =
      std::ranges::count_if(update.stored, [&](const Resident& resident) {
        mutex_.AssumeHeld();
        return !residents_.contains(resident.key) ||
               leaving.contains(resident.key);
      });
  return CheckLimit("tensors with the new ones",
                    std::ssize(residents_) - std::ssize(leaving) + added,
                    max_tensors_, "--max-tensors");
}

Store::Committed Store::Commit(Update update) {
  for (Resident& resident : update.stored) {
    resident.claim = resident.data.storage()->Claim();
    resident.data = resident.data.Thawed();
  }
  Committed committed;
  std::vector<ResidentPtr> superseded;
  const MutexLock lock(mutex_);
  for (const ResidentKey& key : Leaving(update)) {
    auto entry = residents_.extract(key);
    if (!entry) continue;
    committed.removed.push_back(std::move(entry.mapped()));
    if (!key.named) leases_.Remove(key.text);
  }
  for (Resident& resident : update.written) {
    const auto entry = residents_.find(resident.key);
    if (entry == residents_.end()) continue;
    resident.generation = ++generation_;
    superseded.push_back(std::exchange(
        entry->second, std::make_shared<Resident>(std::move(resident))));
  }
  for (Resident& resident : update.stored) {
    resident.generation = ++generation_;
    const bool kept = resident.key.named ||
                      leases_.CheckTakes(update.lease, update.ticket).ok();
    if (!resident.key.named) {
      resident.key.text = kept ? leases_.Add(update.lease, update.ticket)
                               : std::string(Leases::TagOf(update.lease));
    }
    const ResidentPtr& stored = committed.stored.emplace_back(
        std::make_shared<Resident>(std::move(resident)));
    if (!kept) continue;
    if (ResidentPtr old = std::exchange(residents_[stored->key], stored))
      committed.removed.push_back(std::move(old));
  }
  return committed;
}

void Store::SetSkipped(absl::flat_hash_map<std::string, std::string> causes) {
  const MutexLock lock(mutex_);
  skipped_.swap(causes);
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
    totals.bytes += resident->data.storage()->bytes_held();
  return totals;
}

std::vector<ResidentKey> Store::Leaving(const Update& update) const {
  std::vector<ResidentKey> leaving = update.dropped;
  for (const std::string& name : update.outdated) {
    const auto entry = residents_.find(ResidentKey{.text = name});
    if (entry != residents_.end() && entry->second->from_file)
      leaving.push_back(entry->first);
  }
  return leaving;
}

absl::Status Store::CheckRemovable(const ResidentKey& key) const {
  const auto entry = residents_.find(key);
  if (entry == residents_.end()) return absl::OkStatus();
  const Storage& storage = *entry->second->data.storage();
  // The other shards need its rows.
  return storage.sharded() != nullptr ? storage.CheckWritable()
                                      : absl::OkStatus();
}

absl::Status Store::NotFound(const ResidentKey& key) const {
  std::string message =
      key.named ? absl::StrCat("there is no tensor named ", Quote(key.text))
                : "the unnamed tensor is gone: " + leases_.WhyGone(key.text);
  if (const auto cause = skipped_.find(key.text);
      key.named && cause != skipped_.end())
    absl::StrAppend(&message, ": a file has one, but ", cause->second);
  return WithReason(Reason::kNoSuchTensor, absl::NotFoundError(message));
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
