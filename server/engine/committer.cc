#include "server/engine/committer.h"

#include <algorithm>
#include <iterator>
#include <mutex>
#include <optional>
#include <ranges>
#include <span>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "base/random_id.h"
#include "base/status.h"
#include "server/async/waiter.h"
#include "server/engine/written_tensor.h"
#include "server/folder/data_folder.h"
#include "server/log/log.h"

namespace gatherd {
namespace {

// A small write is not kept waiting by more than this of later ones.
constexpr int64_t kLargestSharedCommit = 16 << 20;

int64_t WrittenBytes(const Change& change) {
  int64_t bytes = 0;
  for (const PlannedWrite& write : change.writes)
    bytes += write.scatter.where.type.byte_size();
  return bytes;
}

absl::Status InFolder(const absl::Status& status) {
  return status.ok() ? status : WithContext("the data folder", status);
}

}  // namespace

struct Committer::Pending {
  Change change;
  Waiter waiter;
  std::vector<folder::Draft> drafts = {};
  std::optional<absl::StatusOr<Receipt>> result = std::nullopt;
};

// One commit: that of a single change, or of several that only write.
class Committer::Batch {
 public:
  Batch(Committer& committer, TimeSlice& slice)
      : committer_(committer), slice_(slice) {}

  // Gives each member its result. Yields false if the commit has failed.
  Task<bool> Run(std::span<Pending* const> members) {
    std::vector<Pending*> joined;
    for (Pending* const member : members) {
      const absl::StatusOr<bool> is_new = Join(*member);
      if (is_new.value_or(false)) {
        joined.push_back(member);
      } else if (is_new.ok()) {
        member->result = Receipt{{}, /*repeated=*/true};
      } else {
        member->result = is_new.status();
      }
    }
    if (joined.empty()) co_return true;
    const absl::Status status = co_await Prepare();
    const absl::StatusOr<Receipt> result =
        status.ok() ? Receipt{Publish()} : absl::StatusOr<Receipt>(status);
    for (Pending* const member : joined) member->result = result;
    co_return status.ok();
  }

 private:
  // Returns false if the change has committed before.
  absl::StatusOr<bool> Join(Pending& pending) {
    Change& change = pending.change;
    if (change.id) {
      GATHERD_ASSIGN_OR_RETURN(const bool repeated,
                               committer_.HasApplied(*change.id));
      if (repeated) return false;
    }
    GATHERD_ASSIGN_OR_RETURN(const std::vector<ResidentPtr> targets,
                             FindTargets(change));
    for (const auto& [write, target] : std::views::zip(change.writes, targets))
      written_.try_emplace(write.key, *target).first->second.Add(write.scatter);
    if (change.id) commit_.ids.push_back(*change.id);
    if (change.only_writes()) return true;
    update_ = std::move(change.update);
    commit_.stored = std::move(pending.drafts);
    return true;
  }

  absl::StatusOr<std::vector<ResidentPtr>> FindTargets(
      const Change& change) const {
    GATHERD_ASSIGN_OR_RETURN(
        std::vector<ResidentPtr> targets,
        committer_.store_.Find(std::ranges::to<std::vector>(
            std::views::transform(change.writes, &PlannedWrite::key))));
    for (const ResidentPtr& target : targets) {
      // A reload may have put it there since the write was planned.
      GATHERD_RETURN_IF_ERROR(target->data.storage()->CheckWritable());
    }
    if (std::ranges::equal(change.writes, targets, {}, &PlannedWrite::type,
                           &Resident::type))
      return targets;
    return WithReason(
        Reason::kGenerationLost,
        absl::UnavailableError("a tensor was replaced by one of another type "
                               "while this request was to write to it"));
  }

  // All that can fail.
  Task<absl::Status> Prepare() {
    if (committer_.has_folder())
      std::erase_if(update_.stored, [&](const Resident& resident) {
        return resident.from_file && committer_.folder_->Has(resident.key.text);
      });
    GATHERD_CO_RETURN_IF_ERROR(committer_.store_.Check(update_));
    for (WrittenTensor& tensor : std::views::values(written_)) {
      if (tensor.TryToReserve()) continue;
      co_await slice_.Spend(CostOfBytes(tensor.resident().data.size()));
      GATHERD_CO_RETURN_IF_ERROR(tensor.TakeCopy(committer_.pool_));
    }
    co_return committer_.has_folder() ? WriteToDisk(*committer_.folder_)
                                      : absl::OkStatus();
  }

  absl::Status WriteToDisk(folder::DataFolder& folder) {
    for (const ResidentKey& key : update_.dropped) {
      if (key.named && folder.Has(key.text))
        commit_.dropped.push_back(key.text);
    }
    for (auto& [key, tensor] : written_) {
      if (!key.named) continue;
      // One that came from --load gets its file with its first write.
      if (!folder.Has(key.text)) {
        absl::StatusOr<folder::Draft> draft = folder.Save(tensor.resident());
        if (!draft.ok()) return InFolder(draft.status());
        commit_.stored.push_back(*std::move(draft));
      }
      GATHERD_ASSIGN_OR_RETURN(commit_.written.emplace_back(),
                               tensor.Finish(committer_.pool_));
    }
    return InFolder(folder.Append(commit_));
  }

  // The next generations enter the store before their bytes are there, and
  // their readers wait at the gates. So the readers of the old ones can be
  // counted.
  Store::Committed Publish() {
    std::vector<std::unique_lock<Gate>> locks;
    for (WrittenTensor& tensor : std::views::values(written_)) {
      locks.emplace_back(tensor.gate());
      update_.written.push_back(tensor.Next(committer_.history_));
    }
    Store::Committed committed = committer_.store_.Commit(std::move(update_));
    for (WrittenTensor& tensor : std::views::values(written_))
      tensor.Apply(committer_.before_images_);
    for (const WriteId& id : commit_.ids) committer_.ids_.Add(id);
    return committed;
  }

  Committer& committer_;
  TimeSlice& slice_;
  Store::Update update_;
  absl::flat_hash_map<ResidentKey, WrittenTensor> written_;
  folder::Commit commit_;
};

Committer::Committer(Store& store, MemoryPool pool, ThreadPool& threads)
    : store_(store),
      pool_(std::move(pool)),
      threads_(threads),
      history_(RandomNumber()) {}

Committer::~Committer() = default;

absl::Status Committer::OpenFolder(const std::string& path,
                                   const DeviceSet& devices) {
  GATHERD_ASSIGN_OR_RETURN(folder_, folder::DataFolder::Open(path, store_));
  Store::Update update;
  GATHERD_ASSIGN_OR_RETURN(update.stored,
                           folder_->Recover(pool_, devices, ids_));
  history_ = folder_->history();
  GATHERD_RETURN_IF_ERROR(store_.Check(update));
  Log(LogLevel::kInfo, "opened the data folder",
      {{"tensors", std::ssize(update.stored)}});
  for (const ResidentPtr& resident : store_.Commit(std::move(update)).stored) {
    // Its first reader tries again, and gets the error.
    BlockOn(resident->device->Upload(resident->data, {})).IgnoreError();
  }
  return absl::OkStatus();
}

absl::Status Committer::CloseFolder() {
  if (!has_folder()) return absl::OkStatus();
  Pending nothing{{}, Waiter(threads_)};
  const std::stop_token never;
  GATHERD_RETURN_IF_ERROR(BlockOn(AwaitTurn(nothing, never)));
  const absl::Status status = folder_->CheckpointNow(ids_);
  EndTurn();
  return InFolder(status);
}

absl::StatusOr<bool> Committer::HasApplied(const WriteId& id) {
  if (id.history == 0 || id.history == history_) return ids_.Contains(id);
  return WithReason(
      Reason::kRestarted,
      absl::FailedPreconditionError(
          "the server has restarted since this write was first sent, and has "
          "lost what was written before; it was not applied again"));
}

Task<absl::StatusOr<Receipt>> Committer::Commit(Change change,
                                                const Requester& requester) {
  Pending pending{std::move(change), Waiter(threads_)};
  TimeSlice slice(threads_, requester.client);
  // A long read may keep a write waiting, and those run in the pool.
  const bool may_wait =
      has_folder() || (!pending.change.writes.empty() && threads_.busy());
  co_await threads_.Enter(/*quick=*/!may_wait, requester.client);
  co_await slice.Spend(CostOfBytes(WrittenBytes(pending.change)));
  for (const Resident& resident : pending.change.update.stored) {
    if (!has_folder() || !resident.key.named || resident.from_file) continue;
    absl::StatusOr<folder::Draft> draft = folder_->Save(resident);
    if (!draft.ok()) co_return InFolder(draft.status());
    pending.drafts.push_back(*std::move(draft));
  }

  GATHERD_CO_RETURN_IF_ERROR(CheckNotStopped(requester.stop));
  GATHERD_CO_RETURN_IF_ERROR(co_await AwaitTurn(pending, requester.stop));
  if (!pending.result) {
    std::vector<Pending*> members = {&pending};
    if (ThreadPool::OnOwnThread()) TakeCompany(members);
    const bool committed = co_await Batch(*this, slice).Run(members);
    // One of them may be to blame, as by needing a copy of its tensor.
    for (size_t n = 0; !committed && members.size() > 1 && n < members.size();
         ++n)
      co_await Batch(*this, slice).Run({&members[n], 1});
    for (Pending* const other : std::views::drop(members, 1))
      other->waiter.Wake(absl::OkStatus());
    if (has_folder()) folder_->CheckpointIfDue(ids_);
    EndTurn();
  }
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the batch has set it.
  co_return *std::move(pending.result);
}

Task<absl::Status> Committer::AwaitTurn(Pending& pending,
                                        const std::stop_token& stop) {
  {
    const MutexLock lock(mutex_);
    if (!std::exchange(turn_taken_, true)) co_return absl::OkStatus();
    queue_.push_back(&pending);
  }
  const auto leave_queue = [&] {
    const MutexLock lock(mutex_);
    return std::erase(queue_, &pending) > 0;
  };
  co_return co_await pending.waiter.Wait(stop, leave_queue);
}

void Committer::TakeCompany(std::vector<Pending*>& members) {
  const Change& first = members.front()->change;
  if (!first.only_writes()) return;
  int64_t bytes = WrittenBytes(first);
  // A retry must find out whether its first attempt has committed.
  absl::flat_hash_set<std::string> writers;
  if (first.id) writers.insert(first.id->writer);
  const MutexLock lock(mutex_);
  for (; !queue_.empty(); queue_.pop_front()) {
    const Change& next = queue_.front()->change;
    bytes += WrittenBytes(next);
    if (!next.only_writes() || bytes > kLargestSharedCommit ||
        (next.id && !writers.insert(next.id->writer).second))
      return;
    members.push_back(queue_.front());
  }
}

void Committer::EndTurn() {
  const MutexLock lock(mutex_);
  turn_taken_ = !queue_.empty();
  if (!turn_taken_) return;
  queue_.front()->waiter.Wake(absl::OkStatus());
  queue_.pop_front();
}

}  // namespace gatherd
