#include "client/cpp/internal/arena.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/socket.h"
#include "client/cpp/internal/exchanges.h"
#include "proto/wire/shared_memory.h"

namespace gatherd::internal {

using wire::Notice;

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
    if (socket != nullptr && getpid() == borrower_)
      SendNotice(socket->get(), Notice{kind, block_});
  }

 private:
  const pid_t borrower_ = getpid();
  const uint64_t block_;
  const std::shared_ptr<Mapping> mapping_;
  const std::weak_ptr<const UniqueFd> socket_;
  std::optional<ForkGuard> guard_;
};

absl::StatusOr<std::shared_ptr<Arena>> Arena::Open(const Endpoint& endpoint,
                                                   Patience& patience) {
  Connection::Ptr connection = Connection::Create(endpoint);
  v1::OpenArenaResponse response;
  SingleExchange exchange(v1::OpenArenaRequest(), response);
  absl::Status status = connection->Call("OpenArena", exchange, patience);
  // These say nothing about shared memory.
  if (!connection->reusable() || absl::IsUnauthenticated(status) ||
      absl::IsPermissionDenied(status))
    return status;
  UniqueFd socket =
      status.ok() ? ConnectUnix('\0' + response.socket()) : UniqueFd();
  if (!socket.valid() || !SendMessage(socket.get(), response.arena()))
    return nullptr;
  return std::make_shared<Arena>(std::move(connection), response.arena(),
                                 std::move(socket));
}

Arena::Arena(Connection::Ptr connection, std::string id, UniqueFd socket)
    : connection_(std::move(connection)),
      id_(std::move(id)),
      socket_(std::make_shared<UniqueFd>(std::move(socket))) {}

std::optional<Buffer> Arena::View(uint64_t block, Use use) {
  const std::lock_guard lock(mutex_);
  // The server sends a block's memfd before it names the block in an answer.
  while (!mappings_.contains(block)) {
    std::optional<wire::ReceivedNotice> notice =
        wire::ReceiveNotice(socket_->get());
    if (!notice) return std::nullopt;
    mappings_.erase(notice->block);
    if (notice->kind != Notice::kNew) continue;
    const absl::StatusOr<Buffer> memory =
        Buffer::Map(notice->memfd.get(), notice->size, Buffer::Access::kWrite);
    if (memory.ok()) {
      mappings_[notice->block] =
          std::make_shared<Mapping>(Mapping{std::move(notice->memfd), *memory});
    }
  }
  const std::shared_ptr<Mapping>& mapping = mappings_[block];
  return Buffer::Borrow(mapping->memory.bytes(),
                        std::make_shared<Loan>(block, mapping, socket_, use));
}

bool Arena::IsHoarding(int64_t size) {
  constexpr int64_t kLarge = 16 << 20;
  const std::lock_guard lock(mutex_);
  const int64_t held = std::ranges::count_if(mappings_, [&](const auto& entry) {
    const int64_t other = entry.second->memory.size();
    return entry.second.use_count() > 1 && other >= size / 2 &&
           other <= size * 2;
  });
  // Past the batches that a pipeline keeps in flight.
  return held > (size < kLarge ? 16 : 4);
}

}  // namespace gatherd::internal
