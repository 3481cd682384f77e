#include "client/cpp/internal/nearby_server.h"

#include <chrono>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/process.h"
#include "base/socket.h"
#include "base/status.h"
#include "client/cpp/internal/fork.h"

namespace gatherd::internal {

std::shared_ptr<NearbyServer> NearbyServer::For(const Endpoint& endpoint) {
  // A fork concerns the whole process, so this is global.
  struct Registry {
    Mutex mutex;
    std::multimap<std::vector<std::string>, std::weak_ptr<NearbyServer>> known;
  };
  static auto* const kRegistry = new Registry();
  const MutexLock lock(kRegistry->mutex);
  std::erase_if(kRegistry->known,
                [](const auto& entry) { return entry.second.expired(); });
  std::vector<std::string> key = endpoint.Save();
  for (auto [next, end] = kRegistry->known.equal_range(key);
       !MayUseGrpc() && next != end; ++next) {
    std::shared_ptr<NearbyServer> known = next->second.lock();
    if (known != nullptr && known->reachable()) return known;
  }
  auto fresh = std::make_shared<NearbyServer>();
  kRegistry->known.emplace(std::move(key), fresh);
  return fresh;
}

void NearbyServer::Learn(const v1::LocalChannel& channel) {
  const std::string here = SocketSpace();
  if (here.empty()) {  // As when descriptors are short.
    MarkLost();
    return;
  }
  const MutexLock lock(mutex_);
  channel_ = channel;
  // Anywhere else, a stranger could have a socket of that name.
  if (channel.space() != here) {
    state_ = State::kElsewhere;
    return;
  }
  const UniqueFd socket = ConnectUnix('\0' + channel.socket());
  if (socket.valid()) user_ = PeerOf(socket.get()).uid;
  state_ = socket.valid() ? State::kReachable : State::kLost;
}

void NearbyServer::MarkLost() { state_ = State::kLost; }

bool NearbyServer::TakeTurnToAsk() {
  if (state_ != State::kLost) return false;
  const MutexLock lock(mutex_);
  if (Clock::now() < next_ask_) return false;
  next_ask_ = Clock::now() + std::chrono::seconds(1);
  return true;
}

absl::StatusOr<UniqueFd> NearbyServer::Dial(v1::LocalHello& hello) {
  const MutexLock lock(mutex_);
  UniqueFd socket = ConnectUnix('\0' + channel_.socket());
  // Once the server has gone, any user may take the name, to hear our token.
  if (!socket.valid() || PeerOf(socket.get()).uid != user_) return Unheard();
  hello.set_key(channel_.key());
  return socket;
}

absl::Status NearbyServer::Unheard() const {
  return WithReason(Reason::kNoLocalChannel,
                    absl::UnavailableError("the local channel is closed"));
}

}  // namespace gatherd::internal
