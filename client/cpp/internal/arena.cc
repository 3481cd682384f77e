#include "client/cpp/internal/arena.h"

#include <algorithm>
#include <utility>

#include "base/socket.h"
#include "base/status.h"
#include "client/cpp/internal/exchange.h"
#include "proto/wire/shared_memory.h"

namespace gatherd::internal {

using wire::Notice;

namespace {

// Asking for a block takes a round trip, in which this much could be sent.
constexpr int64_t kWorthAsking = 256 << 10;
// Beside filling a larger one, asking costs little.
constexpr int64_t kLargestSpare = 4 << 20;

}  // namespace

class Arena::Loan {
 public:
  Loan(uint64_t block, std::shared_ptr<Mapping> mapping,
       std::weak_ptr<const UniqueFd> socket, Use use)
      : block_(block),
        mapping_(std::move(mapping)),
        socket_(std::move(socket)) {
    // Inputs must stay shared: another thread may fork while we write them.
    if (use == Use::kResults) guard_.emplace(*mapping_);
  }

  ~Loan() {
    const Notice::Kind kind =
        guard_ && guard_->Lift() ? Notice::kRetire : Notice::kRelease;
    // The server will not free these pages, so the last process to let go must.
    if (kind == Notice::kRetire) *mapping_ = {};
    const std::shared_ptr<const UniqueFd> socket = socket_.lock();
    if (socket != nullptr && socket->valid())  // It is not in a forked child.
      SendNotice(socket->get(), Notice{kind, block_});
  }

 private:
  const uint64_t block_;
  const std::shared_ptr<Mapping> mapping_;
  const std::weak_ptr<const UniqueFd> socket_;
  std::optional<ForkGuard> guard_;
};

Task<absl::StatusOr<std::shared_ptr<Arena>>> Arena::Open(Connection& control,
                                                         Patience& patience) {
  const v1::OpenArenaRequest request;
  v1::OpenArenaResponse response;
  auto call = co_await control.Hold("OpenArena", request, response, patience);
  // These say nothing about shared memory.
  if (const absl::Status& status = call.status();
      !WasAnswered(status) || absl::IsUnavailable(status) ||
      absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status))
    co_return status;
  UniqueFd socket =
      call.ok() ? ConnectUnix('\0' + response.socket()) : UniqueFd();
  if (!socket.valid() || !SendMessage(socket.get(), response.arena()))
    co_return nullptr;
  co_return std::make_shared<Arena>(*std::move(call), response.arena(),
                                    std::move(socket));
}

Arena::Arena(std::unique_ptr<HeldCall> call, std::string id, UniqueFd socket)
    : call_(std::move(call)),
      id_(std::move(id)),
      socket_(ClosedInChildren(std::move(socket))) {}

Task<absl::StatusOr<std::string>> Arena::UuidOf(const std::string& device,
                                                Connection& connection,
                                                Patience& patience) {
  if (const MutexLock lock(mutex_); uuids_.contains(device))
    co_return uuids_[device];
  v1::ListDevicesResponse listed;
  const v1::ListDevicesRequest all;
  GATHERD_CO_RETURN_IF_ERROR(
      co_await connection.Ask("ListDevices", all, listed, patience));
  const MutexLock lock(mutex_);
  for (const v1::Device& each : listed.devices())
    uuids_[each.name()] = each.uuid();
  co_return uuids_.contains(device) ? uuids_[device] : "";
}

Task<absl::StatusOr<Arena::Block>> Arena::Borrow(int64_t size,
                                                 Connection& connection,
                                                 Patience& patience) {
  {
    const MutexLock lock(mutex_);
    ReadNotices();
    if (spare_.memory.size() >= size) co_return std::exchange(spare_, {});
    // For less, asking pays only if it makes the spare larger.
    if (size < kWorthAsking) {
      if (size <= largest_small_ask_) co_return Block();
      largest_small_ask_ = size;
    }
  }
  v1::LendBlockRequest ask;
  ask.set_arena(id_);
  ask.set_size(size);
  ask.set_revocable(size <= kLargestSpare);
  v1::LendBlockResponse lent;
  GATHERD_CO_RETURN_IF_ERROR(
      co_await connection.Ask("LendBlock", ask, lent, patience));
  if (lent.block() == 0) co_return Block();
  const std::optional<Buffer> memory = View(lent.block(), Use::kInputs);
  if (!memory || memory->size() < size)
    co_return WithReason(
        Reason::kSharedMemoryGone,
        absl::FailedPreconditionError("the block did not arrive"));
  co_return Block{lent.block(), *memory, ask.revocable()};
}

void Arena::KeepSpare(Block block) {
  const MutexLock lock(mutex_);
  if (block.revocable && block.memory.size() > spare_.memory.size() &&
      mappings_.contains(block.id))
    spare_ = std::move(block);
}

void Arena::Quarantine(Block block) {
  const MutexLock lock(mutex_);
  quarantined_.push_back(std::move(block));
}

std::optional<Buffer> Arena::View(uint64_t block, Use use) {
  const MutexLock lock(mutex_);
  // The server sends a block's memfd before it names the block in an answer.
  if (!mappings_.contains(block)) ReadNotices();
  const auto found = mappings_.find(block);
  if (found == mappings_.end()) return std::nullopt;
  const std::shared_ptr<Mapping>& mapping = found->second;
  return Buffer::Borrow(mapping->memory.bytes(),
                        std::make_shared<Loan>(block, mapping, socket_, use));
}

void Arena::ReadNotices() {
  while (auto notice = wire::ReceiveNotice(socket_->get())) {
    mappings_.erase(notice->block);
    if (notice->block == spare_.id) spare_ = {};
    if (notice->kind != Notice::kNew) {
      largest_small_ask_ = 0;  // That block may have been the spare.
      continue;
    }
    const absl::StatusOr<Buffer> memory =
        Buffer::Map(notice->memfd.get(), notice->size, Buffer::Access::kWrite);
    if (memory.ok()) {
      mappings_[notice->block] = std::make_shared<Mapping>(
          Mapping{ClosedInChildren(std::move(notice->memfd)), *memory});
    }
  }
}

bool Arena::IsHoarding(int64_t size) {
  constexpr int64_t kLarge = 16 << 20;
  const MutexLock lock(mutex_);
  const int64_t held = std::ranges::count_if(mappings_, [&](const auto& entry) {
    const int64_t other = entry.second->memory.size();
    return entry.second.use_count() > 1 && other >= size / 2 &&
           other <= size * 2;
  });
  // Past the batches that a pipeline keeps in flight.
  return held > (size < kLarge ? 16 : 4);
}

}  // namespace gatherd::internal
