#include "client/cpp/internal/shared_stream.h"

#include <optional>

#include "base/status.h"

namespace gatherd::internal {

void SharedStream::Add(Entry& entry, bool at_once) {
  entry.id = ++last_id_;
  entries_[entry.id] = &entry;
  unsent_.push_back(entry.id);
  if (at_once) {
    OnWritable();
  } else {
    WriteSoon();
  }
}

void SharedStream::Cancel(Entry& entry) {
  Remove(entry);
  if (!entry.sent) {
    std::erase(unsent_, entry.id);
    return;
  }
  std::erase(uploading_, entry.id);
  silent_ = true;
  v1::RunStreamRequest cancel;
  cancel.set_id(entry.id);
  cancel.set_cancel(true);
  batch_.AddToBatch(cancel);
  if (!entries_.empty()) OnWritable();
}

void SharedStream::OnWritable() {
  while (carrier().can_write()) {
    FillBatch();
    if (batch_.size() == 0) break;
    carrier().Write(batch_, /*last=*/false);
  }
  if (unanswered_ > 0) carrier().ExpectMessage();
}

void SharedStream::FillBatch() {
  while (batch_.size() < wire::kFullBatchBytes) {
    const bool starts =
        !unsent_.empty() && unanswered_ < wire::kMaxRequestsPerStream;
    std::deque<uint64_t>& queue = starts ? unsent_ : uploading_;
    if (queue.empty()) break;
    Entry& entry = *entries_.at(queue.front());
    queue.pop_front();
    entry.exchange.AddNext(entry.id, batch_);
    if (!std::exchange(entry.sent, true)) ++unanswered_;
    if (entry.exchange.has_next()) uploading_.push_back(entry.id);
  }
}

absl::Status SharedStream::OnMessage(wire::Slices message) {
  silent_ = false;
  wire::BatchReader batch(std::move(message));
  while (std::optional<wire::Slices> next = batch.Next())
    GATHERD_RETURN_IF_ERROR(Deliver(*std::move(next)));
  OnWritable();
  return batch.status();
}

absl::Status SharedStream::Deliver(wire::Slices message) {
  GATHERD_ASSIGN_OR_RETURN(const wire::Chunk chunk,
                           wire::Decode(std::move(message), header_));
  if (header_.has_outcome()) --unanswered_;
  const auto found = entries_.find(header_.id());
  if (found == entries_.end() || !found->second->sent) return absl::OkStatus();
  Entry& entry = *found->second;
  const bool was_uploading = entry.exchange.has_next();
  entry.failure = entry.exchange.Receive(header_, chunk);
  if (header_.has_outcome()) {
    if (was_uploading) std::erase(uploading_, entry.id);
    Remove(entry);
  } else if (!entry.failure.ok()) {
    Cancel(entry);
  } else {
    if (!was_uploading && entry.exchange.has_next())
      uploading_.push_back(entry.id);
    if (entry.exchange.receives_bulk() && !std::exchange(entry.bulk, true))
      ++bulk_results_;
    return absl::OkStatus();
  }
  reactor().Finish(entry.waiter);
  return absl::OkStatus();
}

void SharedStream::OnEnd() {
  for (const auto& [id, entry] : std::exchange(entries_, {})) {
    entry->failure = status();
    reactor().Finish(entry->waiter);
  }
  bulk_results_ = 0;
  silent_ = false;
}

void SharedStream::Remove(Entry& entry) {
  entries_.erase(entry.id);
  if (entry.bulk) --bulk_results_;
}

}  // namespace gatherd::internal
