// A server's end of the local channel, whose client sends messages and writes
// over the shared memory as the input says. Until it does that, messages arrive
// whole and in order.

#include <cstdlib>
#include <cstring>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "base/socket.h"
#include "proto/local/pipe.h"
#include "tests/fuzz/target.h"

namespace gatherd::fuzz {
namespace {

using local::Pipe;
using local::Ring;

std::string Joined(const wire::Slices& slices) {
  std::string bytes;
  for (const grpc::Slice& slice : slices)
    bytes.append(slice.begin(), slice.end());
  return bytes;
}

class Session {
 public:
  Session(Pipe client, Pipe server, std::span<Ring, 2> rings)
      : client_(std::move(client)), server_(std::move(server)), rings_(rings) {}

  // Returns false once the server has ended the call.
  bool Act(std::span<const uint8_t, 6> order) {
    uint32_t word = 0;
    std::memcpy(&word, &order[2], sizeof(word));
    Ring& ring = rings_[order[1] % 2];
    Ring::Slot& slot = ring.slots[order[1] / 2 % Ring::kSlots];
    switch (order[0] % 8) {
      case 0:
        slot.state = word;
        honest_ = false;
        break;
      case 1:
        std::memcpy(&slot.bytes[order[1] / 8], &word, sizeof(word));
        honest_ = false;
        break;
      case 2:
        ring.awaited = word;
        break;
      case 3:
      case 4:
        if (client_.Flush()) Send(word % (Ring::Slot::kBytes << order[1] % 4));
        break;
      default:
        return Echo();
    }
    return true;
  }

 private:
  void Send(size_t size) {
    std::string& bytes = sent_.emplace_back(size, '\0');
    for (size_t n = 0; n < size; n += 61)
      bytes[n] = static_cast<char>(n + size);
    wire::MessageWriter message(bytes);
    client_.Send(message);
  }

  bool Echo() {
    client_.Receive().IgnoreError();
    absl::StatusOr<std::optional<wire::Slices>> received = server_.Receive();
    Require(received.ok() || !honest_);
    if (!received.ok()) return false;
    const std::optional<wire::Slices>& slices = *received;
    if (!slices) return true;
    if (honest_) {
      Require(Joined(*slices) == sent_.front());
      sent_.pop_front();
    }
    for (wire::BatchReader batch(*slices); auto message = batch.Next();)
      Require(wire::SizeOf(*message) < wire::SizeOf(*slices));
    if (wire::MessageWriter answer(*slices); server_.Flush())
      server_.Send(answer);
    return true;
  }

  Pipe client_;
  Pipe server_;
  const std::span<Ring, 2> rings_;
  std::deque<std::string> sent_;
  bool honest_ = true;
};

void Check(std::span<const uint8_t> orders) {
  const auto [near, far] = SocketPair().value();
  std::optional<Pipe> client = Pipe::Open(near.get(), {});
  const std::optional<SocketMessage> hello = ReceiveMessage(far.get());
  const int memfd = hello ? hello->attached.get() : -1;
  std::optional<Pipe> server = Pipe::Join(far.get(), memfd);
  const Buffer memory =
      Buffer::Map(memfd, 2 * sizeof(Ring), Buffer::Access::kWrite).value();
  if (!client || !server) std::abort();
  Session session(
      *std::move(client), *std::move(server),
      std::span<Ring, 2>(reinterpret_cast<Ring*>(memory.data()), 2));
  while (orders.size() >= 6 && session.Act(orders.first<6>()))
    orders = orders.subspan(6);
}

}  // namespace
}  // namespace gatherd::fuzz

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  gatherd::fuzz::Check({data, size});
  return 0;
}
