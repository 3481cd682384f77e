#ifndef GATHERD_PROTO_LOCAL_STREAM_H_
#define GATHERD_PROTO_LOCAL_STREAM_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

#include "base/operation.h"
#include "base/unique_fd.h"
#include "proto/local/pipe.h"

namespace gatherd::local {

class Loop;

// The serving end of one call. As with gRPC, a read and a write may be under
// way at a time, any thread may start them, and they fail once it has ended.
class Stream : public std::enable_shared_from_this<Stream> {
 public:
  Stream(Loop& loop, UniqueFd socket, Pipe pipe);

  // Until then, the client knows that nothing it sent has had any effect.
  void Accept() { pipe_.Accept(); }

  // After the read, TakeMessage gives what came.
  void Read(Operation& read);
  wire::Slices TakeMessage() { return std::move(message_); }

  // Empties `message`.
  void Write(wire::MessageWriter& message, Operation& write);

  // Completes `end` once either side has ended the call.
  void NotifyWhenEnded(Operation& end);

  // Only the first counts.
  void End(const absl::Status& status);

  Loop& loop() const { return loop_; }
  int socket() const { return socket_.get(); }

 private:
  friend class Loop;

  // These are for the loop's thread.
  Pipe::Watch Watch() const;
  bool HasNews() const;
  void Advance();
  void AdvanceRead();
  void Hold(int64_t bytes);

  Loop& loop_;
  const UniqueFd socket_;
  Pipe pipe_;
  wire::Slices message_;
  std::atomic<Operation*> read_ = nullptr;
  std::atomic<Operation*> write_ = nullptr;
  std::atomic<Operation*> end_ = nullptr;
  std::atomic<bool> ended_ = false;

  // And so are these.
  bool awake_ = false;
  int64_t last_look_ = 0;  // The loop's count of those, when it was last busy.
  // The bytes of its latest message, from the first until the next Read.
  int64_t held_ = 0;
  int64_t held_since_ = 0;
};

}  // namespace gatherd::local

#endif  // GATHERD_PROTO_LOCAL_STREAM_H_
