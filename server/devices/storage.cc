#include "server/devices/storage.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "server/devices/device.h"
#include "server/devices/mapped_file.h"
#include "server/devices/sharded_tensor.h"

namespace gatherd {

Snapshot Snapshot::On(Device& device) const {
  Snapshot there = *this;
  there.copy_ = storage_->CopyOn(device);
  return there;
}

Snapshot Snapshot::Unpinned() const {
  Snapshot unpinned = *this;
  unpinned.copy_.reset();
  return unpinned;
}

std::optional<Snapshot> Snapshot::Frozen() const {
  if (generation_ == nullptr) return *this;
  Snapshot frozen = At(nullptr);
  const MutexLock lock(storage_->mutex_);
  if (storage_->reserved_ || generation_->outdated()) return std::nullopt;
  frozen.claim_ = storage_->NewClaim();
  return frozen;
}

Snapshot Snapshot::Thawed() const {
  const MutexLock lock(storage_->mutex_);
  std::shared_ptr<Generation> newest = storage_->newest_.lock();
  if (newest == nullptr)
    storage_->newest_ = newest = std::make_shared<Generation>();
  return At(std::move(newest));
}

Snapshot Snapshot::At(std::shared_ptr<Generation> generation) const {
  Snapshot snapshot;
  snapshot.storage_ = storage_;
  snapshot.copy_ = copy_;
  snapshot.generation_ = std::move(generation);
  return snapshot;
}

Snapshot Storage::Create(Buffer bytes, Device& device) {
  Snapshot snapshot;
  snapshot.storage_ = std::make_shared<Storage>(std::move(bytes));
  snapshot.copy_ = snapshot.storage_->CopyOn(device);
  return snapshot;
}

Snapshot Storage::Create(int64_t size, Origin origin, Device& device) {
  Snapshot snapshot;
  snapshot.storage_ = std::make_shared<Storage>(
      Buffer::Absent(size), std::make_unique<Origin>(std::move(origin)));
  return snapshot.On(device);
}

Snapshot Storage::Create(std::shared_ptr<MappedFile> file, int64_t offset,
                         int64_t size, Device& cpu) {
  Snapshot snapshot =
      Create(Buffer::Borrow(file->bytes().subspan(offset, size), file), cpu);
  snapshot.storage_->file_ = std::move(file);
  return snapshot;
}

Snapshot Storage::Create(ShardedTensor tensor) {
  Snapshot snapshot =
      Create(Buffer::Absent(tensor.type.byte_size()), *tensor.cpu);
  snapshot.storage_->sharded_ =
      std::make_shared<ShardedTensor>(std::move(tensor));
  return snapshot;
}

absl::Status Storage::CheckWritable() const {
  if (file_ != nullptr) return file_->ReadOnlyError();
  if (sharded_ == nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "the tensor ", Quote(sharded_->name),
      " is spread over shards, so it is read-only; start a second set of "
      "servers on a new file"));
}

int64_t Storage::bytes_held() const {
  const Storage& own =
      sharded_ != nullptr ? *sharded_->own_rows.storage() : *this;
  return own.file_ != nullptr ? 0 : own.bytes_.size();
}

std::shared_ptr<const void> Storage::Claim() {
  const MutexLock lock(mutex_);
  return NewClaim();
}

std::shared_ptr<const void> Storage::TryToReserve() {
  const MutexLock lock(mutex_);
  if (claims_ > 1) return nullptr;
  reserved_ = true;
  return {this, [self = shared_from_this()](const void*) {
            const MutexLock lock(self->mutex_);
            self->reserved_ = false;
          }};
}

std::weak_ptr<Generation> Storage::Begin(
    const std::shared_ptr<Generation>& next) {
  index_bound_.Forget();
  const MutexLock lock(mutex_);
  if (const auto ended = newest_.lock()) ended->outdated_ = true;
  return std::exchange(newest_, next);
}

std::vector<std::shared_ptr<DeviceCopy>> Storage::copies() {
  std::vector<std::shared_ptr<DeviceCopy>> live;
  const MutexLock lock(mutex_);
  for (const auto& [device, weak] : copies_) {
    if (auto copy = weak.lock()) live.push_back(std::move(copy));
  }
  return live;
}

std::shared_ptr<DeviceCopy> Storage::CopyOn(Device& device) {
  if (device.is_local() || bytes_.size() == 0) return nullptr;
  const MutexLock lock(mutex_);
  auto entry = std::ranges::find_if(
      copies_, [&](const auto& each) { return each.first == &device; });
  if (entry == copies_.end()) entry = copies_.insert(entry, {&device, {}});
  std::shared_ptr<DeviceCopy> copy = entry->second.lock();
  if (copy == nullptr)
    entry->second = copy = device.NewCopy(shared_from_this());
  return copy;
}

std::shared_ptr<const void> Storage::NewClaim() {
  ++claims_;
  return {this, [self = shared_from_this()](const void*) {
            const MutexLock lock(self->mutex_);
            --self->claims_;
          }};
}

}  // namespace gatherd
