#ifndef GATHERD_CLIENT_CPP_INTERNAL_SHARED_STREAM_H_
#define GATHERD_CLIENT_CPP_INTERNAL_SHARED_STREAM_H_

#include <cstdint>
#include <deque>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "client/cpp/internal/call.h"
#include "client/cpp/internal/exchange.h"

namespace gatherd::internal {

// A RunMany call. Whatever is waiting when it can write goes out together, and
// nothing waits for company.
class SharedStream final : public Call {
 public:
  // An exchange's place on the stream.
  struct Entry {
    Exchange& exchange;
    Reactor::Waiter waiter = {};
    absl::Status failure = {};  // Once it is finished: why it has no answer.
    uint64_t id = 0;
    bool sent = false;
    bool bulk = false;
  };

  explicit SharedStream(Line line) : Call(std::move(line)) {}

  // `entry` must last until it is finished or cancelled. Unless `at_once`, the
  // reactor's thread sends it, with any others that come before it gets to
  // that.
  void Add(Entry& entry, bool at_once);
  void Cancel(Entry& entry);

  // Whether a new request had better take another stream, since a large result
  // is coming or the server has not been heard since a request was given up on.
  bool congested() const { return bulk_results_ > 0 || silent_; }

  bool empty() const { return entries_.empty(); }

  // Whether all that it still carries has been cancelled.
  bool deserted() const { return entries_.empty() && unanswered_ > 0; }

  void OnWritable() override;

 private:
  absl::Status OnMessage(wire::Slices message) override;
  void OnEnd() override;

  void FillBatch();
  absl::Status Deliver(wire::Slices message);
  void Remove(Entry& entry);

  absl::flat_hash_map<uint64_t, Entry*> entries_;
  uint64_t last_id_ = 0;
  // The ids of those that have a message to send.
  std::deque<uint64_t> unsent_;
  std::deque<uint64_t> uploading_;
  int unanswered_ = 0;  // Requests sent, with the cancelled ones.
  int bulk_results_ = 0;
  bool silent_ = false;
  wire::MessageWriter batch_;
  v1::RunStreamResponse header_;
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_SHARED_STREAM_H_
