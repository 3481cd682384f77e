#include "server/shared_memory/arena.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/descriptor_limit.h"
#include "base/random_id.h"
#include "base/socket.h"
#include "base/status.h"
#include "proto/wire/shared_memory.h"

namespace gatherd {
namespace {

using wire::Notice;
using wire::SendNotice;

// Each costs both sides a descriptor, and a notice or two in the socket's
// buffer.
constexpr size_t kMaxBlocks = 64;
constexpr int64_t kLargeBlockBytes = 1 << 20;

// Leaves room for the next result to be a little larger, as a mask's may be.
int64_t BlockSizeFor(int64_t size) {
  return MemoryPool::CapacityFor(size + size / 64, Sharing::kExported);
}

}  // namespace

absl::StatusOr<std::shared_ptr<Arena>> Arena::Create(Quota& quota) {
  // Not the id: any local user can list socket names.
  std::string name = "gatherd-" + RandomId();
  GATHERD_ASSIGN_OR_RETURN(UniqueFd listener, ListenUnix('\0' + name));
  if (IsReservedDescriptor(listener.get()))
    return absl::ResourceExhaustedError("the server is out of descriptors");
  return std::make_shared<Arena>(quota, std::move(name), std::move(listener));
}

Arena::Arena(Quota& quota, std::string socket_name, UniqueFd listener)
    : quota_(quota),
      id_(RandomId()),
      socket_name_(std::move(socket_name)),
      listener_(std::move(listener)) {}

Arena::~Arena() {
  Entries evicted;
  {
    const MutexLock lock(mutex_);
    ReadNotices();
    while (!entries_.empty()) Evict(entries_.begin(), evicted);
  }
  Dispose(std::move(evicted));
}

Task<Arena::Hold> Arena::Acquire(int64_t size, TimeSlice& slice) {
  if (size > quota_.limit / 4) co_return nullptr;
  if (Hold idle = Reuse(size)) co_return idle;
  // Fresh shared pages take up to 2 ms per MiB.
  co_await slice.Spend(8 * CostOfBytes(size));
  co_return Add(BlockSizeFor(size));
}

Arena::Hold Arena::Reuse(int64_t size) {
  const MutexLock lock(mutex_);
  ReadNotices();
  const int64_t largest = 2 * BlockSizeFor(size);
  const auto found = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.idle() && !entry.retired && entry.memory.size() >= size &&
           entry.memory.size() <= largest;
  });
  if (found == entries_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found);
  return HoldOn(*found);
}

Arena::Hold Arena::Add(int64_t size) {
  Entries evicted;
  const bool reserved = Reserve(size, evicted);
  Dispose(std::move(evicted));
  if (!reserved) return nullptr;
  const absl::StatusOr<Buffer> memory =
      quota_.pool.Allocate(size, Sharing::kExported);
  const UniqueFd memfd = memory.ok() ? OpenForClient(*memory) : UniqueFd();

  const MutexLock lock(mutex_);
  const uint64_t id = ++last_id_;
  if (!memfd.valid() ||
      !SendNotice(socket_.get(), {Notice::kNew, id, size}, memfd.get())) {
    bytes_ -= size;
    quota_.used -= size;
    return nullptr;
  }
  Entry& entry = entries_.emplace_front();
  entry.id = id;
  entry.memory = *memory;
  return HoldOn(entry);
}

void Arena::Lend(const Hold& hold, bool revocable) {
  const MutexLock lock(mutex_);
  Entry& entry = *std::ranges::find(entries_, hold->id, &Entry::id);
  entry.lent = true;
  entry.revocable = revocable;
}

absl::StatusOr<Arena::Hold> Arena::FindLent(uint64_t id) {
  const MutexLock lock(mutex_);
  const auto entry = std::ranges::find(entries_, id, &Entry::id);
  if (entry != entries_.end() && entry->lent) return HoldOn(*entry);
  if (entry == entries_.end() && id <= last_id_) {
    return WithReason(Reason::kSharedMemoryGone,
                      absl::FailedPreconditionError(absl::StrCat(
                          "input_block is ", id,
                          ", but the server has taken that block back")));
  }
  return absl::InvalidArgumentError(
      absl::StrCat("input_block is ", id,
                   ", but the request's arena has not lent that block"));
}

std::optional<Snapshot> Arena::FindGpuBlock(uint64_t id, Device& device) {
  const MutexLock lock(mutex_);
  if (Connected()) ReadNotices();
  return gpu_blocks_.Find(id, device);
}

void Arena::Trim(std::chrono::seconds age) {
  Entries evicted;
  {
    const MutexLock lock(mutex_);
    ReadNotices();
    for (auto next = entries_.begin(); next != entries_.end();) {
      const auto entry = next++;
      if (entry->holds == 0 && (!entry->lent || entry->revocable) &&
          (entry->retired || Clock::now() - entry->last_used >= age))
        Evict(entry, evicted);
    }
  }
  Dispose(std::move(evicted));
}

int64_t Arena::IdleBytes() {
  const MutexLock lock(mutex_);
  ReadNotices();
  int64_t bytes = 0;
  for (const Entry& entry : entries_) {
    if (entry.holds == 0 && !entry.in_clients_hands())
      bytes += entry.memory.size();
  }
  return bytes;
}

// The client connects and sends the id before its first request, so there is
// nothing to wait for. Any other connection is dropped.
bool Arena::Connected() {
  for (size_t tries = 0; !socket_.valid() && tries < kMaxBlocks; ++tries) {
    UniqueFd peer = Accept(listener_.get());
    if (!peer.valid() || IsReservedDescriptor(peer.get())) break;
    const std::optional<SocketMessage> greeting =
        ReceiveMessage(peer.get(), id_.size());
    if (!greeting || greeting->bytes != id_) continue;
    socket_ = std::move(peer);
    listener_ = {};
  }
  return socket_.valid();
}

void Arena::ReadNotices() {
  for (size_t count = 0; socket_.valid() && count < 8 * kMaxBlocks; ++count) {
    std::optional<wire::ReceivedNotice> notice =
        wire::ReceiveNotice(socket_.get());
    if (!notice) return;
    if (notice->kind == Notice::kNewGpuBlock) {
      gpu_blocks_.Add(notice->block, notice->size, std::move(notice->memfd));
      continue;
    }
    if (notice->kind == Notice::kForgetGpuBlock) {
      gpu_blocks_.Forget(notice->block);
      continue;
    }
    const auto entry = std::ranges::find(entries_, notice->block, &Entry::id);
    if (entry == entries_.end()) continue;
    entry->lent = false;
    entry->retired |= notice->kind != Notice::kRelease;
    entry->last_used = Clock::now();
  }
}

Arena::Hold Arena::HoldOn(Entry& entry) {
  ++entry.holds;
  return {&entry, [arena = shared_from_this()](Entry* held) {
            const MutexLock lock(arena->mutex_);
            --held->holds;
            held->last_used = Clock::now();
          }};
}

// Makes room by evicting idle blocks, the oldest first.
bool Arena::Reserve(int64_t size, Entries& evicted) {
  const MutexLock lock(mutex_);
  if (!Connected()) return false;
  // Small results that are kept must not take the places of large ones.
  const size_t max_blocks =
      size < kLargeBlockBytes ? kMaxBlocks / 2 : kMaxBlocks;
  for (auto next = entries_.end(); true;) {
    if (entries_.size() < max_blocks && bytes_ + size <= quota_.limit / 4) {
      if (quota_.used.fetch_add(size) + size <= quota_.limit) break;
      quota_.used -= size;
    }
    // A small result is not worth a large one's block.
    const auto may_go = [&](const Entry& entry) {
      return entry.idle() && (size >= kLargeBlockBytes ||
                              entry.memory.size() < kLargeBlockBytes);
    };
    while (next != entries_.begin() && !may_go(*std::prev(next))) --next;
    if (next == entries_.begin()) return false;
    Evict(std::prev(next), evicted);
  }
  bytes_ += size;
  return true;
}

void Arena::Evict(Entries::iterator entry, Entries& evicted) {
  SendNotice(socket_.get(), {Notice::kForget, entry->id});
  bytes_ -= entry->memory.size();
  if (!entry->in_clients_hands()) quota_.used -= entry->memory.size();
  evicted.splice(evicted.end(), entries_, entry);
}

void Arena::Dispose(Entries evicted) {
  for (Entry& entry : evicted) {
    if (entry.in_clients_hands()) {
      quota_.kept.Add(std::move(entry.memory));
    } else {
      DiscardPages(entry.memory);
    }
  }
}

}  // namespace gatherd
