#include "proto/local/pipe.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cerrno>
#include <iterator>
#include <string_view>
#include <utility>

#include "base/copy.h"
#include "base/socket.h"
#include "base/status.h"
#include "proto/wire/convert.h"

namespace gatherd::local {
namespace {

using Slot = Ring::Slot;

constexpr size_t kLongestEnding = 64 << 10;

void SendBytes(int socket, std::string_view bytes) {
  send(socket, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace

std::optional<Pipe> Pipe::Open(int socket, const v1::LocalHello& hello) {
  const UniqueFd memfd(memfd_create("rings", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (ftruncate(memfd.get(), sizeof(Rings)) != 0 ||
      fcntl(memfd.get(), F_ADD_SEALS, F_SEAL_SHRINK) != 0)
    return std::nullopt;
  // Whoever makes a page pays for it, and a stream will come to use them all. A
  // relay, which asks for no key, is in its owner's cgroup anyway.
  if (hello.method() == "RunMany" && !hello.key().empty() &&
      fallocate(memfd.get(), 0, 0, sizeof(Rings)) != 0)
    return std::nullopt;
  std::optional<Pipe> pipe = Map(socket, memfd.get(), /*is_caller=*/true);
  if (!pipe || !SendMessage(socket, hello.SerializeAsString(), memfd.get()))
    return std::nullopt;
  return pipe;
}

std::optional<Pipe> Pipe::Join(int socket, int memfd) {
  // Only a memfd has seals. One on huge pages could lack a page when touched.
  const int seals = fcntl(memfd, F_GET_SEALS);
  struct statfs system{};
  struct stat file{};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 ||
      fstatfs(memfd, &system) != 0 || system.f_type != TMPFS_MAGIC ||
      fstat(memfd, &file) != 0 || file.st_size != sizeof(Rings))
    return std::nullopt;
  return Map(socket, memfd, /*is_caller=*/false);
}

std::optional<Pipe> Pipe::Map(int socket, int memfd, bool is_caller) {
  void* const memory = mmap(nullptr, sizeof(Rings), PROT_READ | PROT_WRITE,
                            MAP_SHARED, memfd, 0);
  if (memory == MAP_FAILED) return std::nullopt;
  madvise(memory, sizeof(Rings), MADV_DONTFORK);
  return Pipe(socket, static_cast<Rings*>(memory), is_caller);
}

Pipe::Pipe(int socket, Rings* rings, bool is_caller)
    : socket_(socket),
      rings_(rings),
      in_(&(*rings)[is_caller ? 1 : 0]),
      out_(&(*rings)[is_caller ? 0 : 1]) {}

void Pipe::Unmap::operator()(Rings* rings) const {
  munmap(rings, sizeof(Rings));
}

bool Pipe::Send(wire::MessageWriter& message) {
  const int64_t size = message.size();
  if (std::cmp_less_equal(size, Slot::kBytes) && next_out().state == 0) {
    message.MoveTo(next_out().bytes.data());
    Publish(size);
    return true;
  }
  unsent_ = message.TakeSlices();
  unsent_reader_.emplace(unsent_);
  unsent_bytes_ = size;
  return Flush();
}

bool Pipe::Flush() {
  while (unsent_reader_ && next_out().state == 0) {
    const uint32_t size = std::min<int64_t>(unsent_bytes_, Slot::kBytes);
    std::byte* next = next_out().bytes.data();
    unsent_reader_->Read(size, [&](wire::FieldReader::Bytes piece) {
      next = CopyBytes(piece.data(), piece.size(), next);
    });
    unsent_bytes_ -= size;
    Publish(size | (unsent_bytes_ > 0 ? Slot::kMore : 0));
    if (unsent_bytes_ > 0) continue;
    unsent_reader_.reset();
    unsent_.clear();
  }
  return !sending();
}

void Pipe::Publish(uint32_t size_and_flags) {
  next_out().state = size_and_flags | Slot::kFull;
  ++given_;
  WakePeer(Ring::kMessage);
}

absl::StatusOr<std::optional<wire::Slices>> Pipe::Receive() {
  // One lap at most, so that a long message does not keep the thread.
  for (size_t count = 0; count < Ring::kSlots; ++count) {
    Slot& slot = next_in();
    const uint32_t state = slot.state;
    if (state == 0) break;
    const uint32_t size = state & ~(Slot::kFull | Slot::kMore);
    const bool more = (state & Slot::kMore) != 0;
    if ((state & Slot::kFull) == 0 || size > Slot::kBytes ||
        (more && size < Slot::kBytes))
      return absl::InvalidArgumentError("the ring holds no valid message");
    const grpc::Slice& copy = received_.emplace_back(size_t{size});
    CopyBytes(slot.bytes.data(), size, const_cast<uint8_t*>(copy.begin()));
    slot.state = 0;
    ++taken_;
    WakePeer(Ring::kRoom);
    if (!more) return std::exchange(received_, {});
  }
  return std::nullopt;
}

int64_t Pipe::partly_received() const {
  return std::ssize(received_) * Slot::kBytes;
}

Pipe::Watch Pipe::WatchFor(bool message, bool room) const {
  return {message ? &next_in().state : nullptr,
          room ? &next_out().state : nullptr, &out_->awaited};
}

void Pipe::Watch::Sleep() const {
  *awaited = (incoming != nullptr ? Ring::kMessage : 0) |
             (outgoing != nullptr ? Ring::kRoom : 0);
}

void Pipe::WakePeer(uint32_t if_awaited) const {
  if ((in_->awaited & if_awaited) != 0 && in_->awaited.exchange(0) != 0)
    SendBytes(socket_, {"\0", 1});
}

void Pipe::End(const absl::Status& status) const {
  v1::Outcome outcome;
  wire::WriteStatus(status, outcome);
  SendBytes(socket_, outcome.SerializeAsString());
  shutdown(socket_, SHUT_RDWR);
}

bool Pipe::ReadSocket() {
  std::array<char, 1024> buffer;  // NOLINT(*-member-init): recv fills it.
  const ssize_t count =
      recv(socket_, buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (count <= 0) return count < 0 && (errno == EAGAIN || errno == EINTR);
  // Wake-ups are zeros, with which no protobuf message starts.
  std::string_view bytes(buffer.data(), count);
  while (ending_.empty() && bytes.starts_with('\0')) bytes.remove_prefix(1);
  ending_ += bytes;
  return ending_.size() <= kLongestEnding;
}

std::optional<absl::Status> Pipe::Ending() const {
  v1::Outcome outcome;
  if (!outcome.ParseFromString(ending_) || outcome.code() == 0)
    return std::nullopt;
  // A relay gives these two.
  for (const Reason reason : {Reason::kNoAnswer, Reason::kTlsHandshake}) {
    if (std::cmp_equal(int{outcome.reason()}, std::to_underlying(reason)))
      return WithReason(reason, wire::ReadStatus(outcome));
  }
  return wire::ReadStatus(outcome);
}

}  // namespace gatherd::local
