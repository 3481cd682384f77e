#include "client/cpp/internal/connection.h"

#include <chrono>
#include <tuple>

#include "base/status.h"
#include "client/cpp/internal/grpc_medium.h"

namespace gatherd::internal {
namespace {

// With a stalled server, the rest is left to the reactor's thread.
constexpr std::chrono::milliseconds kTimeToHangUp{20};

// A message past the server's limit ends its stream, so a program that is this
// large gets one of its own.
constexpr size_t kLargestSharedProgram = 1 << 20;

size_t SizeOfProgram(const Request& request) {
  return request.encoded.empty() ? request.first->ByteSizeLong()
                                 : request.encoded.size();
}

// Whether the socket is suspect. After a refusal it is not.
bool CallsForNewSocket(const absl::Status& status) {
  return !WasAnswered(status) || ReasonOf(status) == Reason::kShuttingDown;
}

std::unique_ptr<Medium> NewMedium(const Destination& to) {
  return to.dialer == nullptr ? NewGrpcMedium(to.endpoint)
                              : NewLocalMedium(to.endpoint, *to.dialer);
}

}  // namespace

HeldCall::~HeldCall() {
  const NoFork no_fork;
  if (reactor_->inherited()) {
    std::ignore = call_.release();
    return;
  }
  const MutexLock lock(reactor_->mutex());
  Call::Retire(std::move(call_));
}

bool HeldCall::HasEnded() {
  {
    const MutexLock lock(reactor_->mutex());
    call_->WatchForEnd();
  }
  reactor_->CatchUp(Clock::now());
  const MutexLock lock(reactor_->mutex());
  return !call_->status().ok();
}

Connection::Connection(const Destination& destination,
                       std::shared_ptr<Replicas> replicas)
    : endpoint_(destination.endpoint),
      uses_grpc_(destination.dialer == nullptr),
      spreads_(destination.spreads),
      uses_replicas_(replicas != nullptr),
      reactor_(std::make_shared<Reactor>(NewMedium(destination))),
      replicas_(std::move(replicas)) {}

bool Connection::TryEnter(int places) {
  const MutexLock lock(reactor_->mutex());
  if (!entrants_.empty() || places > free_places_) return false;
  free_places_ -= places;
  return true;
}

Task<absl::Status> Connection::Enter(int places, Patience& patience) {
  Entrant entrant{places};
  std::list<Entrant*>::iterator place_in_line;
  {
    const MutexLock lock(reactor_->mutex());
    // A callback that blocks holds up the very calls that it would wait for.
    if (patience.blocks() && Reactor::OnOwnThread()) {
      free_places_ -= places;
      co_return absl::OkStatus();
    }
    place_in_line = entrants_.insert(entrants_.end(), &entrant);
    LetEntrantsIn();
  }
  const absl::Status status =
      co_await reactor_->Await(entrant.waiter, patience);
  if (status.ok() || reactor_->inherited()) co_return status;
  const MutexLock lock(reactor_->mutex());
  if (entrant.waiter.finished()) {
    free_places_ += places;
  } else {
    entrants_.erase(place_in_line);
  }
  LetEntrantsIn();
  co_return status;
}

void Connection::Leave(int places) {
  if (reactor_->inherited()) return;
  const MutexLock lock(reactor_->mutex());
  free_places_ += places;
  LetEntrantsIn();
}

Task<absl::StatusOr<Answer>> Connection::Run(const Request& request,
                                             const MemoryPool& pool,
                                             Patience& patience) {
  if (MayResolveOnCallersThread(patience))
    GATHERD_CO_RETURN_IF_ERROR(co_await SleepUntil(Clock::now(), patience));
  GATHERD_CO_RETURN_IF_ERROR(patience.Check());
  Exchange exchange(request, pool, patience);
  SharedStream::Entry entry{exchange};
  std::unique_ptr<SharedStream> own;
  // No stream is retired while it has an entry that is not finished.
  std::unique_ptr<SharedStream>& stream =
      spreads_ || SizeOfProgram(request) > kLargestSharedProgram ? own
                                                                 : stream_;
  {
    ChannelPtr balanced = BalancedChannel();
    const MutexLock lock(reactor_->mutex());
    TidyUp(stream);
    if (stream == nullptr) {
      GATHERD_CO_ASSIGN_OR_RETURN(Line line,
                                  OpenLine("RunMany", std::move(balanced)));
      stream = std::make_unique<SharedStream>(std::move(line));
    }
    stream->Add(entry, /*at_once=*/patience.blocks());
  }
  absl::Status status = co_await reactor_->Await(entry.waiter, patience);
  if (reactor_->inherited()) {
    std::ignore = own.release();
    co_return status;
  }
  {
    const MutexLock lock(reactor_->mutex());
    if (entry.waiter.finished()) {
      status = std::move(entry.failure);
    } else {
      stream->Cancel(entry);
    }
    TidyUp(stream);
    if (status.ok() && stream != nullptr) NoteEnd(*stream, status);
    Call::Retire(std::move(own));
  }
  if (!status.ok()) co_return endpoint_.Diagnose(std::move(status));
  co_return exchange.TakeAnswer();
}

Task<absl::Status> Connection::Ask(absl::string_view method,
                                   const google::protobuf::MessageLite& request,
                                   google::protobuf::MessageLite& response,
                                   Patience& patience) {
  co_return (
      co_await Start(method, request, response, /*held=*/false, patience))
      .status();
}

Task<absl::StatusOr<std::unique_ptr<HeldCall>>> Connection::Hold(
    absl::string_view method, const google::protobuf::MessageLite& request,
    google::protobuf::MessageLite& response, Patience& patience) {
  return Start(method, request, response, /*held=*/true, patience);
}

Task<absl::Status> Connection::SleepUntil(Clock::time_point time,
                                          Patience& patience) {
  Reactor::Waiter never;
  co_return co_await reactor_->Await(never, patience, time);
}

bool Connection::congested() {
  const MutexLock lock(reactor_->mutex());
  return stream_ != nullptr && stream_->congested();
}

void Connection::Close() {
  {
    const MutexLock lock(reactor_->mutex());
    if (std::exchange(closed_, true)) return;
    if (stream_ != nullptr) stream_->Fail(ClosedError("the client is closed"));
    Call::Retire(std::move(stream_));
    channel_.reset();
    replicas_.reset();
  }
  reactor_->InterruptAll();
  reactor_->CatchUp(Clock::now() + kTimeToHangUp);
}

absl::StatusOr<Line> Connection::OpenLine(absl::string_view method,
                                          ChannelPtr balanced) {
  if (closed_) return ClosedError("the client is closed");
  if (uses_grpc_ && !uses_replicas_ && channel_ == nullptr)
    channel_ = endpoint_.OpenChannel();
  ChannelPtr channel = uses_replicas_ ? std::move(balanced) : channel_;
  GATHERD_ASSIGN_OR_RETURN(std::unique_ptr<Carrier> carrier,
                           reactor_->medium().Open(method, channel));
  return Line{*reactor_, std::move(carrier), std::move(channel)};
}

void Connection::NoteEnd(const Call& call, const absl::Status& status) {
  if (!CallsForNewSocket(status)) {
    if (uses_grpc_ ? call.channel() == channel_ : &call == stream_.get())
      last_heard_ = Clock::now();
    return;
  }
  failed_ = true;
  last_heard_ = Clock::time_point();
  // A new channel dials at once, where the old one would back off.
  if (call.channel() == channel_) channel_.reset();
}

// Nobody would poll a deserted stream, and its server may have vanished. One
// that is idle on an earlier socket would keep that open.
void Connection::TidyUp(std::unique_ptr<SharedStream>& stream) {
  if (stream == nullptr) return;
  if (stream->deserted()) stream->Fail(absl::CancelledError());
  if (!stream->status().ok()) {
    NoteEnd(*stream, stream->status());
  } else if (uses_replicas_ || !stream->empty() ||
             stream->channel() == channel_) {
    return;
  }
  Call::Retire(std::move(stream));
}

void Connection::LetEntrantsIn() {
  while (!entrants_.empty() && entrants_.front()->places <= free_places_) {
    free_places_ -= entrants_.front()->places;
    reactor_->Finish(entrants_.front()->waiter);
    entrants_.pop_front();
  }
}

ChannelPtr Connection::BalancedChannel() {
  if (!uses_replicas_) return nullptr;
  reactor_->mutex().Lock();
  const std::shared_ptr<Replicas> replicas = replicas_;
  const bool after_failure = std::exchange(failed_, false);
  reactor_->mutex().Unlock();
  return replicas == nullptr ? nullptr : replicas->Channel(after_failure);
}

Task<absl::StatusOr<std::unique_ptr<HeldCall>>> Connection::Start(
    absl::string_view method, const google::protobuf::MessageLite& request,
    google::protobuf::MessageLite& response, bool held, Patience& patience) {
  if (MayResolveOnCallersThread(patience))
    GATHERD_CO_RETURN_IF_ERROR(co_await SleepUntil(Clock::now(), patience));
  GATHERD_CO_RETURN_IF_ERROR(patience.Check());
  std::unique_ptr<SingleCall> call;
  {
    ChannelPtr balanced = BalancedChannel();
    const MutexLock lock(reactor_->mutex());
    if (held) channel_.reset();
    GATHERD_CO_ASSIGN_OR_RETURN(Line line,
                                OpenLine(method, std::move(balanced)));
    call = std::make_unique<SingleCall>(std::move(line), request, response);
  }
  SingleCall& started = *call;
  auto owner = std::make_unique<HeldCall>(reactor_, std::move(call));
  absl::Status status = co_await reactor_->Await(started.waiter(), patience);
  if (reactor_->inherited()) co_return status;
  {
    const MutexLock lock(reactor_->mutex());
    if (status.ok() && !started.answered()) status = started.status();
    NoteEnd(started, status);
  }
  if (!status.ok()) co_return endpoint_.Diagnose(std::move(status));
  co_return std::move(owner);
}

}  // namespace gatherd::internal
