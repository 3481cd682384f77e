#include "client/cpp/internal/connections.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <utility>
#include <vector>

namespace gatherd::internal {
namespace {

constexpr int kLongestIdleSeconds = 5;

// So that a connection carries four large uploads at a time.
constexpr int kMostPlaces = Connection::kPlaces / 4;
constexpr int64_t kBytesPerPlace = 128 << 10;

}  // namespace

Connections::Place::Place(Connections& connections, int64_t input_bytes,
                          const std::string& accelerator)
    : connections_(connections),
      bulk_(input_bytes > kLargestSmallInput),
      places_(bulk_
                  ? std::min<int64_t>(input_bytes / kBytesPerPlace, kMostPlaces)
                  : 1) {
  const MutexLock lock(connections.mutex_);
  if (!connections.closed_)
    number_ = bulk_ ? connections.ChooseForBulk()
                    : connections.ChooseForSmall(accelerator);
  Slot& slot = connections.slots_[number_];
  if (slot.connection == nullptr) {
    slot.connection = std::make_shared<Connection>(connections.destination_,
                                                   connections.replicas_);
    if (connections.closer_ == nullptr) {
      connections.closer_ = std::make_unique<Chore>(
          [&connections](const std::stop_token& /*stop*/) {
            connections.CloseIdle();
          });
    }
  }
  connection_ = slot.connection;
  if (slot.calls++ == 0 || !accelerator.empty()) slot.accelerator = accelerator;
  slot.bulk_calls += bulk_ ? 1 : 0;
  slot.idle_seconds = 0;
  entered_ = !bulk_ && connection_->TryEnter(places_);
}

Connections::Place::~Place() {
  if (connection_->reactor().inherited()) return;
  if (entered_) connection_->Leave(places_);
  const MutexLock lock(connections_.mutex_);
  Slot& slot = connections_.slots_[number_];
  --slot.calls;
  slot.bulk_calls -= bulk_ ? 1 : 0;
}

Task<absl::Status> Connections::Place::Enter(Patience& patience) {
  if (entered_) co_return absl::OkStatus();
  GATHERD_CO_RETURN_IF_ERROR(co_await connection_->Enter(places_, patience));
  entered_ = true;
  // Copying the inputs must not hold up a caller who was promised no wait.
  if (!bulk_ || patience.blocks()) co_return absl::OkStatus();
  co_return co_await connection_->SleepUntil(Clock::now(), patience);
}

Connections::Connections(const Destination& destination)
    : destination_(destination) {
  if (destination.spreads && destination.dialer == nullptr)
    replicas_ = std::make_shared<Replicas>(destination.endpoint);
  slots_.front().connection =
      std::make_shared<Connection>(destination, replicas_);
}

void Connections::Close() {
  mutex_.Lock();
  closed_ = true;
  replicas_.reset();
  std::unique_ptr<Chore> closer = std::move(closer_);
  const auto slots = slots_;
  mutex_.Unlock();
  closer.reset();
  for (const Slot& slot : slots) {
    if (slot.connection != nullptr) slot.connection->Close();
  }
}

// If all are congested, the last takes the calls while the others recover.
int Connections::ChooseForSmall(const std::string& accelerator) const {
  const auto* const found = std::ranges::find_if(slots_, [&](const Slot& slot) {
    // The calls that fill it may be waiting for a device that hangs.
    if (slot.calls >= Connection::kPlaces && !slot.accelerator.empty() &&
        slot.accelerator != accelerator)
      return false;
    return slot.calls == 0 ||
           (slot.bulk_calls == 0 && !slot.connection->congested());
  });
  return std::min(found - slots_.begin(), std::ssize(slots_) - 1);
}

// The last is left to small calls.
int Connections::ChooseForBulk() const {
  const auto choice = std::views::take(slots_, std::ssize(slots_) - 1);
  const auto burden = [](const Slot& slot) {
    return std::pair(slot.calls > slot.bulk_calls, slot.calls);
  };
  return std::ranges::min_element(choice, {}, burden) - choice.begin();
}

void Connections::CloseIdle() {
  std::vector<std::shared_ptr<Connection>> closing;  // Outlives the lock.
  const MutexLock lock(mutex_);
  for (Slot& slot : std::views::drop(slots_, 1)) {
    if (slot.connection != nullptr && slot.calls == 0 &&
        ++slot.idle_seconds >= kLongestIdleSeconds)
      closing.push_back(std::move(slot.connection));
  }
}

}  // namespace gatherd::internal
