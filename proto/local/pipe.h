// The local channel gives each call a Unix socket and two rings of shared
// memory. docs/protocol.md describes both.

#ifndef GATHERD_PROTO_LOCAL_PIPE_H_
#define GATHERD_PROTO_LOCAL_PIPE_H_

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "gatherd/v1/gatherd.pb.h"
#include "proto/wire/frame.h"

namespace gatherd::local {

// One end's part of the shared memory. The other end may write anything there.
struct Ring {
  static constexpr size_t kSlots = 4;

  // A message, or a part of one. The writer fills it, and the reader frees it.
  struct alignas(64) Slot {
    static constexpr uint32_t kBytes = 64 << 10;
    static constexpr uint32_t kFull = 1U << 31;
    static constexpr uint32_t kMore = 1U << 30;  // Only if it has kBytes.

    std::atomic<uint32_t> state;  // 0, or those flags and the size.
    std::array<std::byte, kBytes> bytes;
  };

  // What the writer of this ring wants to be woken for.
  static constexpr uint32_t kMessage = 1;
  static constexpr uint32_t kRoom = 2;

  std::atomic<uint32_t> awaited;
  std::atomic<uint32_t> accepted;  // Set before the server reads anything.
  std::array<Slot, kSlots> slots;
};

// One end of a call. It never waits, and reads each word of the shared memory
// once. One thread may send while another receives.
class Pipe {
 public:
  // The caller's end, which makes the memory and sends it with `hello`. Either
  // end's `socket` must stay open for as long as the pipe is used.
  static std::optional<Pipe> Open(int socket, const v1::LocalHello& hello);

  // The other end. Refuses a memfd that could shrink under it.
  static std::optional<Pipe> Join(int socket, int memfd);

  void Accept() { out_->accepted = 1; }
  bool accepted() const { return in_->accepted != 0; }

  // Empties `message`. What does not fit stays for Flush, and until that is
  // done, no other may be sent. Both return whether all has left.
  bool Send(wire::MessageWriter& message);
  bool Flush();
  bool sending() const { return !unsent_.empty(); }

  // Copies out what has come. Gives nothing until a message is whole.
  absl::StatusOr<std::optional<wire::Slices>> Receive();
  int64_t partly_received() const;

  // What to wait for. Any thread may use it, for as long as the pipe lasts.
  struct Watch {
    bool HasNews() const {
      return (incoming != nullptr && *incoming != 0) ||
             (outgoing != nullptr && *outgoing == 0);
    }

    // Asks for a byte on the socket once there is news. Look again afterwards.
    void Sleep() const;
    void Wake() const { awaited->store(0, std::memory_order_relaxed); }

    const std::atomic<uint32_t>* incoming;
    const std::atomic<uint32_t>* outgoing;
    std::atomic<uint32_t>* awaited;
  };
  Watch WatchFor(bool message, bool room) const;

  // The server's last word. The messages that have left still arrive.
  void End(const absl::Status& status) const;

  // Once the socket is readable. Returns false if the other end has gone.
  bool ReadSocket();

  // After that: what the server has said, if it got to say anything.
  std::optional<absl::Status> Ending() const;

 private:
  using Rings = std::array<Ring, 2>;  // The caller's comes first.
  struct Unmap {
    void operator()(Rings* rings) const;
  };

  Pipe(int socket, Rings* rings, bool is_caller);

  static std::optional<Pipe> Map(int socket, int memfd, bool is_caller);

  Ring::Slot& next_in() const { return in_->slots[taken_ % Ring::kSlots]; }
  Ring::Slot& next_out() const { return out_->slots[given_ % Ring::kSlots]; }
  void Publish(uint32_t size_and_flags);
  void WakePeer(uint32_t if_awaited) const;

  int socket_;
  std::unique_ptr<Rings, Unmap> rings_;
  Ring* in_;
  Ring* out_;

  size_t given_ = 0;  // Slots.
  wire::Slices unsent_;
  std::optional<wire::FieldReader> unsent_reader_;
  int64_t unsent_bytes_ = 0;

  size_t taken_ = 0;
  wire::Slices received_;
  std::string ending_;
};

}  // namespace gatherd::local

#endif  // GATHERD_PROTO_LOCAL_PIPE_H_
