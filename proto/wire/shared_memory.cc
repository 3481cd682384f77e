#include "proto/wire/shared_memory.h"

#include <cstring>
#include <utility>

#include "base/socket.h"

namespace gatherd::wire {

bool SendNotice(int socket, const Notice& notice, int memfd) {
  return SendMessage(
      socket, {reinterpret_cast<const char*>(&notice), sizeof(notice)}, memfd);
}

std::optional<ReceivedNotice> ReceiveNotice(int socket) {
  std::optional<SocketMessage> message = ReceiveMessage(socket, sizeof(Notice));
  if (!message || message->bytes.size() != sizeof(Notice)) return std::nullopt;
  Notice notice;
  std::memcpy(&notice, message->bytes.data(), sizeof(notice));
  return ReceivedNotice{notice, std::move(message->attached)};
}

}  // namespace gatherd::wire
