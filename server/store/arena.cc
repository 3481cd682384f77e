#include "server/store/arena.h"

#include <sys/mman.h>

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
// Fresh pages take up to 2 ms per MiB.
constexpr int64_t kQuicklyMadeBytes = 256 << 10;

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

Arena::~Arena() { quota_.used -= bytes_; }

Arena::Hold Arena::Acquire(int64_t size) {
  if (size > quota_.limit / 4) return nullptr;
  std::unique_lock lock(mutex_);
  if (!Connected()) return nullptr;
  if (const auto found = FindIdle(size); found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
    return HoldOn(*found);
  }

  const int64_t block_size = BlockSizeFor(size);
  Entries evicted;
  const bool reserved = Reserve(block_size, evicted);
  lock.unlock();
  Discard(evicted);
  evicted.clear();
  if (!reserved) return nullptr;
  const absl::StatusOr<Buffer> memory =
      quota_.pool.Allocate(block_size, Sharing::kExported);

  lock.lock();
  const uint64_t id = ++last_id_;
  if (!memory.ok() || !SendNotice(socket_.get(), {Notice::kNew, id, block_size},
                                  memory->fd())) {
    bytes_ -= block_size;
    quota_.used -= block_size;
    return nullptr;
  }
  Entry& entry = entries_.emplace_front();
  entry.id = id;
  entry.memory = *memory;
  return HoldOn(entry);
}

bool Arena::CanAcquireQuickly(int64_t size) {
  if (size <= kQuicklyMadeBytes || size > quota_.limit / 4) return true;
  const std::lock_guard lock(mutex_);
  return Connected() && FindIdle(size) != entries_.end();
}

void Arena::Lend(const Hold& hold, bool revocable) {
  const std::lock_guard lock(mutex_);
  Entry& entry = *std::ranges::find(entries_, hold->id, &Entry::id);
  entry.lent = true;
  entry.revocable = revocable;
}

absl::StatusOr<Arena::Hold> Arena::FindLent(uint64_t id) {
  const std::lock_guard lock(mutex_);
  const auto entry = std::ranges::find(entries_, id, &Entry::id);
  if (entry != entries_.end() && entry->lent) return HoldOn(*entry);
  if (entry == entries_.end() && id <= last_id_) {
    return absl::FailedPreconditionError(absl::StrCat(
        "input_block is ", id, ", but the server has taken that block back"));
  }
  return absl::InvalidArgumentError(
      absl::StrCat("input_block is ", id,
                   ", but the request's arena has not lent that block"));
}

void Arena::Trim(std::chrono::seconds age) {
  Entries evicted;
  {
    const std::lock_guard lock(mutex_);
    if (socket_.valid()) ReadNotices();
    for (auto next = entries_.begin(); next != entries_.end();) {
      const auto entry = next++;
      if (entry->holds == 0 && (!entry->lent || entry->revocable) &&
          (entry->retired || Clock::now() - entry->last_used >= age))
        Evict(entry, evicted);
    }
  }
  Discard(evicted);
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
  for (size_t count = 0; count < 2 * kMaxBlocks; ++count) {
    const std::optional<wire::ReceivedNotice> notice =
        wire::ReceiveNotice(socket_.get());
    if (!notice) return;
    const auto entry = std::ranges::find(entries_, notice->block, &Entry::id);
    if (entry == entries_.end()) continue;
    entry->lent = false;
    entry->retired |= notice->kind != Notice::kRelease;
    entry->last_used = Clock::now();
  }
}

Arena::Entries::iterator Arena::FindIdle(int64_t size) {
  ReadNotices();
  const int64_t largest = 2 * BlockSizeFor(size);
  return std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.idle() && !entry.retired && entry.memory.size() >= size &&
           entry.memory.size() <= largest;
  });
}

Arena::Hold Arena::HoldOn(Entry& entry) {
  ++entry.holds;
  return {&entry, [arena = shared_from_this()](Entry* held) {
            const std::lock_guard lock(arena->mutex_);
            --held->holds;
            held->last_used = Clock::now();
          }};
}

// Makes room by evicting idle blocks, the oldest first.
bool Arena::Reserve(int64_t size, Entries& evicted) {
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
  quota_.used -= entry->memory.size();
  evicted.splice(evicted.end(), entries_, entry);
}

void Arena::Discard(const Entries& evicted) {
  for (const Entry& entry : evicted) {
    if (!entry.retired)
      madvise(entry.memory.data(), entry.memory.size(), MADV_REMOVE);
  }
}

}  // namespace gatherd
