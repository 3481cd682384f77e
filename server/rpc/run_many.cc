#include "server/rpc/run_many.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <optional>
#include <stop_token>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "proto/wire/pooled.h"
#include "server/async/semaphore.h"
#include "server/rpc/lookup_group.h"
#include "server/rpc/outbox.h"
#include "server/rpc/streamed_request.h"

namespace gatherd {
namespace {

using Message = wire::Pooled<v1::RunStreamRequest>;

// How long a stream starts requests before it answers them, and lets other
// streams have the thread.
constexpr std::chrono::microseconds kStreamTurn{400};

// How many short requests it sorts into groups before it serves them. On the
// local channel a write costs little, and the client can start on the first
// few.
constexpr int kMostGrouped = 32;
constexpr int kMostGroupedLocally = 7;

// The large results that it sends at a time. Each holds a chunk or two.
constexpr int kBulkResults = 3;

// That of a message which may be too large to parse; 0 if it has none.
uint64_t IdOf(const wire::Slices& message) {
  uint64_t id = 0;
  wire::FieldReader reader(message);
  while (const std::optional<wire::Field> field = reader.Next()) {
    if (field->number() == v1::RunStreamRequest::kIdFieldNumber)
      id = field->value;
    if (!reader.Read(field->size, [](auto /*skipped*/) {})) break;
  }
  return id;
}

// A RunMany call. One coroutine reads it, and starts another for each request.
class SharedStream {
 public:
  SharedStream(Frontend& frontend, Call& call, MessageStream& stream)
      : frontend_(frontend), call_(call), stream_(stream) {}

  Task<absl::Status> Serve() {
    {
      const std::stop_callback on_end(call_.stop, [this] { CancelAll(); });
      const absl::Status status = co_await ReadAll();
      outbox_.Flush();
      if (!status.ok()) CancelAll();
      ending_.Update(status);
      if (HasUploads()) EndUploads(co_await WhyCutShort(call_));
      in_use_.reset();
      co_await unused_.Wait();
    }
    co_return ending_;
  }

 private:
  class Request;

  using Clock = std::chrono::steady_clock;

  // These are the reader's. An error means that the messages make no sense any
  // more.
  Task<absl::Status> ReadAll();
  Task<absl::Status> ServeBatch(wire::Slices bytes);
  bool AddToGroup(wire::Slices& message);  // Takes it, if it is of that kind.
  Task<absl::Status> ServeGroups();
  Task<absl::Status> ServeMessage(wire::Slices message);
  absl::Status Dispatch(Message message, Parsed parsed, int64_t size);
  absl::Status Continue(const v1::RunStreamRequest& message,
                        const wire::Chunk& chunk);
  Detached ServeOne(Message first, Parsed parsed, int64_t size);

  void BeginTurn();
  bool TurnIsOver() const {
    return Clock::now() >= turn_end_ || outbox_.full();
  }
  Task<absl::Status> AwaitNextTurn();

  Task<bool> Refuse(const RequestScope& scope, uint64_t id,
                    absl::Status status);

  bool IsUnderWay(uint64_t id);
  bool IsIdle();
  bool HasUploads();
  void EndUploads(const absl::Status& status);
  void CancelAll();

  Frontend& frontend_;
  Call& call_;
  MessageStream& stream_;

  // Completes once every coroutine has let go of its copy of `in_use_`.
  Operation unused_;
  std::shared_ptr<void> in_use_{
      unused_.Start(), [this](void* /*tag*/) { unused_.Complete(true); }};

  Outbox outbox_{call_, stream_, frontend_.engine.threads, in_use_};
  Semaphore bulk_turns_{kBulkResults, frontend_.engine.threads};

  // Only the reader uses these.
  LookupRecognizer recognizer_{frontend_.engine.limits};
  std::vector<LookupGroup> groups_;
  v1::RunStreamResponse group_header_;
  Clock::time_point turn_end_;
  absl::Status ending_;  // Once it is an error, no request starts.

  Mutex mutex_;
  absl::flat_hash_map<uint64_t, Request*> requests_ ABSL_GUARDED_BY(mutex_);
  absl::Status no_more_input_ ABSL_GUARDED_BY(mutex_);
};

class SharedStream::Request final : public Conversation {
 public:
  Request(SharedStream& stream, const v1::RunStreamRequest& first, int64_t size)
      : expects_input(first.more()),
        stream_(stream),
        id_(first.id()),
        size_(size) {
    const MutexLock lock(stream_.mutex_);
    stream_.requests_[id_] = this;
  }
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  ~Request() override {
    if (has_bulk_turn_) stream_.bulk_turns_.Release();
  }

  // Frees its id, which must happen before the client can have its outcome.
  void Leave() {
    const MutexLock lock(stream_.mutex_);
    stream_.requests_.erase(id_);
  }

  int64_t BytesBuffered() const override { return size_; }

  Task<absl::Status> ReceiveRest(wire::Payload& payload) override {
    Upload own{payload, Waiter(stream_.frontend_.engine.threads)};
    {
      const MutexLock lock(stream_.mutex_);
      if (!stream_.no_more_input_.ok()) co_return stream_.no_more_input_;
      upload = &own;
    }
    if (stream_.call_.uploads++ == 0) ++stream_.call_.upload_steps;
    v1::RunStreamResponse go_ahead;
    co_await Write(go_ahead, Buffer());
    const auto withdraw = [this] {
      const MutexLock lock(stream_.mutex_);
      return std::exchange(upload, nullptr) != nullptr;
    };
    const std::stop_token token = stop.get_token();
    const absl::Status status = co_await own.waiter.Wait(token, withdraw);
    --stream_.call_.uploads;
    co_return status;
  }

  Task<absl::Status> AwaitTurnForBulk() override {
    const std::stop_token token = stop.get_token();
    const absl::Status status = co_await stream_.bulk_turns_.Acquire(token);
    has_bulk_turn_ = status.ok();
    co_return status;
  }

  Task<bool> Write(v1::RunStreamResponse& response, Buffer chunk) override {
    response.set_id(id_);
    return stream_.outbox_.Add(response, std::move(chunk));
  }

  struct Upload {
    wire::Payload& payload;
    Waiter waiter;
  };

  std::stop_source stop;
  // The stream's mutex guards these two.
  bool expects_input;
  Upload* upload = nullptr;  // Set once there is room for that.

 private:
  SharedStream& stream_;
  const uint64_t id_;
  const int64_t size_;
  bool has_bulk_turn_ = false;
};

Task<absl::Status> SharedStream::ReadAll() {
  while (ending_.ok()) {
    if (const bool received = co_await stream_.Read(); !received) break;
    GATHERD_CO_RETURN_IF_ERROR(co_await ServeBatch(stream_.TakeMessage()));
  }
  co_return absl::OkStatus();
}

Task<absl::Status> SharedStream::ServeBatch(wire::Slices bytes) {
  // As one more request, so that a drain waits for the answers held back.
  const RequestScope batch_scope(frontend_, call_, "run");
  wire::BatchReader batch(std::move(bytes));
  BeginTurn();
  const int most_grouped = call_.is_local ? kMostGroupedLocally : kMostGrouped;
  int grouped = 0;
  while (std::optional<wire::Slices> next = batch.Next()) {
    const bool joins = AddToGroup(*next);
    if (joins && ++grouped < most_grouped) continue;
    if (std::exchange(grouped, 0) > 0)
      GATHERD_CO_RETURN_IF_ERROR(co_await ServeGroups());
    if (!joins)
      GATHERD_CO_RETURN_IF_ERROR(co_await ServeMessage(*std::move(next)));
  }
  if (grouped > 0) GATHERD_CO_RETURN_IF_ERROR(co_await ServeGroups());
  if (TurnIsOver()) co_await outbox_.FlushAndYield();
  outbox_.Flush();
  co_return batch.status();
}

bool SharedStream::AddToGroup(wire::Slices& message) {
  std::optional<ShortLookup> lookup = recognizer_.Recognize(message);
  if (!lookup) return false;
  const auto group = std::ranges::find_if(
      groups_, [&](const LookupGroup& each) { return each.Suits(*lookup); });
  if (group == groups_.end()) {
    groups_.emplace_back(*std::move(lookup), std::move(message));
  } else {
    group->Add(*lookup, std::move(message));
  }
  return true;
}

Task<absl::Status> SharedStream::ServeGroups() {
  const absl::Cleanup clear = [this] { groups_.clear(); };
  for (LookupGroup& group : groups_) {
    if (TurnIsOver()) GATHERD_CO_RETURN_IF_ERROR(co_await AwaitNextTurn());
    if (const bool served =
            co_await group.Serve(frontend_, call_, outbox_, group_header_);
        served)
      continue;
    for (wire::Slices& message : group.messages())
      GATHERD_CO_RETURN_IF_ERROR(co_await ServeMessage(std::move(message)));
  }
  if (call_.is_local) {
    outbox_.Flush();
    outbox_.Cork();
  }
  co_return absl::OkStatus();
}

Task<absl::Status> SharedStream::ServeMessage(wire::Slices message) {
  if (TurnIsOver()) GATHERD_CO_RETURN_IF_ERROR(co_await AwaitNextTurn());
  co_await frontend_.engine.threads.Enter(CanParseQuickly(message),
                                          call_.client);
  const int64_t size = wire::SizeOf(message);
  const uint64_t id = IdOf(message);
  Message header;
  absl::StatusOr<Parsed> parsed = Parse(std::move(message), *header, frontend_);
  // There, a long request would keep this thread, and the stream would go
  // unread.
  while (ThreadPool::OnOwnThread()) co_await call_.Sleep({});
  if (parsed.ok())
    co_return Dispatch(std::move(header), *std::move(parsed), size);
  if (!absl::IsResourceExhausted(parsed.status()) || id == 0 || IsUnderWay(id))
    co_return parsed.status();
  const RequestScope scope(frontend_, call_, "run");
  co_await Refuse(scope, id, parsed.status());
  co_return absl::OkStatus();
}

Task<bool> SharedStream::Refuse(const RequestScope& scope, uint64_t id,
                                absl::Status status) {
  LastMessage last;
  Conclude(scope, status, last);
  last.header.set_id(id);
  co_return co_await outbox_.Add(last.header, Buffer());
}

void SharedStream::BeginTurn() {
  turn_end_ = Clock::now() + kStreamTurn;
  outbox_.Cork();
}

Task<absl::Status> SharedStream::AwaitNextTurn() {
  do {
    if (const bool open = co_await outbox_.FlushAndYield(); !open)
      co_return absl::CancelledError("the client has gone");
  } while (outbox_.full());
  if (call_.is_local) co_await call_.Sleep({});  // Its writes take no turn.
  BeginTurn();
  co_return absl::OkStatus();
}

absl::Status SharedStream::Dispatch(Message message, Parsed parsed,
                                    int64_t size) {
  if (message->id() == 0)
    return absl::InvalidArgumentError("a message of RunMany must set `id`");
  if (!message->has_request()) return Continue(*message, parsed.chunk);
  if (message->more() && !message->ask_first()) {
    return absl::InvalidArgumentError(
        "in RunMany, a first message that sets `more` must set `ask_first`");
  }
  {
    const MutexLock lock(mutex_);
    if (requests_.contains(message->id()))
      return absl::InvalidArgumentError(
          absl::StrCat("two requests have the id ", message->id()));
    GATHERD_RETURN_IF_ERROR(CheckLimit("requests under way on one stream",
                                       std::ssize(requests_) + 1,
                                       wire::kMaxRequestsPerStream));
  }
  if (ending_.ok()) ServeOne(std::move(message), std::move(parsed), size);
  return absl::OkStatus();
}

absl::Status SharedStream::Continue(const v1::RunStreamRequest& message,
                                    const wire::Chunk& chunk) {
  std::optional<std::stop_source> cancelled;
  Request::Upload* ended = nullptr;
  absl::Status status;
  {
    const MutexLock lock(mutex_);
    const auto found = requests_.find(message.id());
    if (found == requests_.end()) return absl::OkStatus();  // It has ended.
    Request& request = *found->second;
    if (message.cancel()) {
      cancelled = request.stop;
    } else if (request.upload != nullptr) {
      ++call_.upload_steps;
      status = AddChunk(chunk, request.upload->payload);
      if (!status.ok() || !message.more())
        ended = std::exchange(request.upload, nullptr);
    } else if (request.expects_input) {
      return absl::InvalidArgumentError(
          "a chunk came before the server had asked for it");
    }
    if (cancelled || ended != nullptr) request.expects_input = false;
  }
  if (cancelled) cancelled->request_stop();
  if (ended != nullptr) ended->waiter.WakeHere(std::move(status));
  return absl::OkStatus();
}

Detached SharedStream::ServeOne(Message first, Parsed parsed, int64_t size) {
  // The first of the locals, so that it goes after all that uses the stream.
  const std::shared_ptr<void> in_use = in_use_;
  RequestScope scope(frontend_, call_, "run");
  // A revoked token, or a drain, ends the stream unless others still need it.
  if (const absl::Status status = scope.Authorize(); !status.ok()) {
    if (IsIdle()) {
      ending_ = scope.Finish(status);
    } else {
      co_await Refuse(scope, first->id(), status);
    }
    co_return;
  }
  Request request(*this, *first, size);
  if (call_.stop.stop_requested()) request.stop.request_stop();
  scope.requester.stop = request.stop.get_token();
  LastMessage last;
  const absl::Status served = co_await ServeRequest(
      scope, request, *first, std::move(parsed.chunk), last);
  parsed = {};
  request.Leave();
  Conclude(scope, served, last);
  co_await request.Write(last.header, std::move(last.chunk));
}

bool SharedStream::IsUnderWay(uint64_t id) {
  const MutexLock lock(mutex_);
  return requests_.contains(id);
}

bool SharedStream::IsIdle() {
  const MutexLock lock(mutex_);
  return requests_.empty();
}

bool SharedStream::HasUploads() {
  const MutexLock lock(mutex_);
  return std::ranges::any_of(
      requests_, [](const auto& entry) { return entry.second->expects_input; });
}

void SharedStream::EndUploads(const absl::Status& status) {
  const MutexLock lock(mutex_);
  no_more_input_ = status;
  for (const auto& [id, request] : requests_) {
    if (Request::Upload* const upload = std::exchange(request->upload, nullptr))
      upload->waiter.Wake(status);
  }
}

void SharedStream::CancelAll() {
  std::vector<std::stop_source> stops;  // Their callbacks take the lock.
  {
    const MutexLock lock(mutex_);
    for (const auto& [id, request] : requests_) stops.push_back(request->stop);
  }
  for (const std::stop_source& stop : stops) stop.request_stop();
}

}  // namespace

Task<absl::Status> RunMany(Frontend& frontend, Call& call,
                           MessageStream& stream) {
  SharedStream shared(frontend, call, stream);
  co_return co_await shared.Serve();
}

}  // namespace gatherd
