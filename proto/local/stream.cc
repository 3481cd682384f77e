#include "proto/local/stream.h"

#include <optional>
#include <utility>

#include "base/status.h"
#include "proto/local/loop.h"

namespace gatherd::local {
namespace {

void Complete(std::atomic<Operation*>& pending, bool ok) {
  if (Operation* const operation = pending.exchange(nullptr))
    operation->Complete(ok);
}

}  // namespace

Stream::Stream(Loop& loop, UniqueFd socket, Pipe pipe)
    : loop_(loop), socket_(std::move(socket)), pipe_(std::move(pipe)) {}

void Stream::Read(Operation& read) {
  read.Start();
  read_ = &read;
  loop_.Rouse(*this);
}

void Stream::Write(wire::MessageWriter& message, Operation& write) {
  write.Start();
  if (ended_) {
    message = wire::MessageWriter();
  } else if (pipe_.Send(message)) {
    write.Complete(true);
    return;
  }
  write_ = &write;
  loop_.Rouse(*this);
}

void Stream::NotifyWhenEnded(Operation& end) {
  end.Start();
  end_ = &end;
  loop_.Rouse(*this);
}

void Stream::End(const absl::Status& status) {
  // The loop hears of it from the socket.
  if (!ended_.exchange(true)) pipe_.End(status);
}

Pipe::Watch Stream::Watch() const {
  return pipe_.WatchFor(read_ != nullptr, write_ != nullptr);
}

bool Stream::HasNews() const {
  if (ended_) return read_ != nullptr || write_ != nullptr || end_ != nullptr;
  return Watch().HasNews();
}

void Stream::Advance() {
  if (ended_) {
    Complete(end_, true);
    Complete(write_, false);
    Complete(read_, false);
    return;
  }
  if (write_ != nullptr && pipe_.Flush()) Complete(write_, true);
  if (read_ != nullptr) AdvanceRead();
}

void Stream::AdvanceRead() {
  absl::StatusOr<std::optional<wire::Slices>> received = pipe_.Receive();
  absl::Status status = received.status();
  std::optional<wire::Slices> message;
  if (status.ok()) message = *std::move(received);
  Hold(message ? wire::SizeOf(*message) : pipe_.partly_received());
  status.Update(CheckLimit("bytes or more in a message", held_,
                           loop_.options_.message_bytes, "--max-message-size"));
  loop_.MakeRoom();
  if (!status.ok()) {
    End(status);
  } else if (message && !ended_) {
    message_ = *std::move(message);
    Complete(read_, true);
  }
}

void Stream::Hold(int64_t bytes) {
  // Or a lease, whose one message stays, would be the first to make room.
  if (std::cmp_less(bytes, Ring::Slot::kBytes)) bytes = 0;
  if (held_ == 0) held_since_ = loop_.looks_;
  loop_.held_ += bytes - std::exchange(held_, bytes);
}

}  // namespace gatherd::local
