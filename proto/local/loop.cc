#include "proto/local/loop.h"

#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <future>
#include <optional>
#include <ranges>
#include <span>
#include <utility>

#include "base/socket.h"
#include "base/status.h"

namespace gatherd::local {
namespace {

// While the thread is busy or spins.
constexpr std::chrono::microseconds kTimeBetweenLooks{25};
constexpr int64_t kLooksUntilSleep = 40;

// A client says hello as it connects, so those who wait are hardly clients.
constexpr size_t kMaxNewcomers = 128;
constexpr size_t kMaxHelloBytes = 8 << 10;

thread_local const Loop* this_threads_loop = nullptr;

bool WatchSocket(int epoll, int socket) {
  epoll_event event{.events = EPOLLIN, .data = {.fd = socket}};
  return epoll_ctl(epoll, EPOLL_CTL_ADD, socket, &event) == 0;
}

void ForgetSocket(int epoll, int socket) {
  epoll_ctl(epoll, EPOLL_CTL_DEL, socket, nullptr);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Loop>> Loop::Start(Options options) {
  GATHERD_ASSIGN_OR_RETURN(EventFd event, EventFd::Create());
  UniqueFd epoll(epoll_create1(EPOLL_CLOEXEC));
  if (!epoll.valid() || !WatchSocket(epoll.get(), event.fd()))
    return absl::ErrnoToStatus(errno, "cannot make an epoll instance");
  return std::make_unique<Loop>(std::move(options), std::move(epoll),
                                std::move(event));
}

Loop::Loop(Options options, UniqueFd epoll, EventFd event)
    : options_(std::move(options)),
      epoll_(std::move(epoll)),
      event_(std::move(event)),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

Loop::~Loop() {
  thread_.request_stop();
  event_.Set();
}

void Loop::Add(UniqueFd socket) {
  Post([this, socket = std::move(socket)] mutable {
    if (closed_ || !WatchSocket(epoll_.get(), socket.get())) return;
    newcomers_.push_back(std::move(socket));
    LookAtSockets(/*waits=*/false);
    if (newcomers_.size() <= kMaxNewcomers) return;
    ForgetSocket(epoll_.get(), newcomers_.front().get());
    newcomers_.pop_front();
  });
}

void Loop::Visit(Operation& operation) {
  operation.Start();
  Post([&operation] { operation.Complete(true); });
}

void Loop::Close(const absl::Status& status) {
  std::promise<void> promise;
  const std::future<void> done = promise.get_future();
  Post([&, promise = std::move(promise)] mutable {
    closed_ = true;
    newcomers_.clear();
    for (const auto& [socket, stream] : streams_) stream->End(status);
    promise.set_value();
  });
  done.wait();
}

bool Loop::OnOwnThread() const { return this_threads_loop == this; }

void Loop::Post(Errand errand) {
  const MutexLock lock(mutex_);
  errands_.push_back(std::move(errand));
  has_errands_ = true;
  if (asleep_.exchange(false)) event_.Set();
}

void Loop::Rouse(Stream& stream) {
  if (!OnOwnThread()) {
    Post([this, kept = stream.shared_from_this()] { Rouse(*kept); });
    return;
  }
  stream.last_look_ = looks_;
  if (stream.read_ != nullptr && !stream.ended_)
    stream.Hold(stream.pipe_.partly_received());
  if (std::exchange(stream.awake_, true)) return;
  stream.Watch().Wake();
  awake_.push_back(stream.shared_from_this());
}

void Loop::Run(const std::stop_token& stop) {
  this_threads_loop = this;
  options_.on_start();
  while (!stop.stop_requested()) {
    const bool ran_errands = RunErrands();
    if (const bool advanced = AdvanceStreams(); advanced || ran_errands) {
      options_.after_work();
      if (Clock::now() >= next_look_) LookAtSockets(/*waits=*/false);
      continue;
    }
    if (options_.may_spin() && spinner_.Until([this] { return HasNews(); }))
      continue;
    PutToSleep(/*idle_looks=*/0);
    asleep_ = true;
    if (awake_.empty() && !has_errands_ && !stop.stop_requested())
      LookAtSockets(/*waits=*/true);
    asleep_ = false;
  }
}

bool Loop::RunErrands() {
  if (!has_errands_) return false;
  mutex_.Lock();
  std::vector<Errand> errands = std::exchange(errands_, {});
  has_errands_ = false;
  mutex_.Unlock();
  for (Errand& errand : errands) errand();
  return true;
}

bool Loop::AdvanceStreams() {
  bool advanced = false;
  // NOLINTNEXTLINE(modernize-loop-convert): it may grow meanwhile.
  for (size_t n = 0; n < awake_.size(); ++n) {
    Stream& stream = *awake_[n];
    if (!stream.HasNews()) continue;
    stream.last_look_ = looks_;
    stream.Advance();
    advanced = true;
  }
  return advanced;
}

bool Loop::HasNews() {
  if (Clock::now() >= next_look_) LookAtSockets(/*waits=*/false);
  return has_errands_ || std::ranges::any_of(awake_, &Stream::HasNews);
}

void Loop::LookAtSockets(bool waits) {
  std::array<epoll_event, 64> events;  // NOLINT(*-member-init): it is filled.
  const int count =
      epoll_wait(epoll_.get(), events.data(), events.size(), waits ? -1 : 0);
  if (waits) asleep_ = false;
  for (const epoll_event& event : std::span(events).first(std::max(count, 0)))
    OnReadable(event.data.fd);
  next_look_ = Clock::now() + kTimeBetweenLooks;
  if (++looks_ % kLooksUntilSleep == 0) PutToSleep(kLooksUntilSleep);
}

void Loop::PutToSleep(int64_t idle_looks) {
  std::erase_if(awake_, [&](const std::shared_ptr<Stream>& stream) {
    if (looks_ - stream->last_look_ < idle_looks) return false;
    stream->Watch().Sleep();
    stream->awake_ = stream->HasNews();
    if (stream->awake_) stream->Watch().Wake();
    return !stream->awake_;
  });
}

// Those who have held theirs longest go first, so a client that parks messages
// harms only itself.
void Loop::MakeRoom() {
  while (held_ > options_.held_bytes) {
    auto holders =
        streams_ | std::views::values |
        std::views::filter([](const auto& each) { return each->held_ > 0; });
    Stream& oldest =
        **std::ranges::min_element(holders, {}, &Stream::held_since_);
    oldest.End(CheckLimit("bytes in the local channel's buffers", held_,
                          options_.held_bytes));
    oldest.Hold(0);
  }
}

void Loop::OnReadable(int socket) {
  if (socket == event_.fd()) {
    event_.Reset();
  } else if (const auto found = streams_.find(socket);
             found != streams_.end()) {
    Stream& stream = *found->second;
    Rouse(stream);
    if (stream.pipe_.ReadSocket()) return;
    stream.ended_ = true;
    stream.Hold(0);
    ForgetSocket(epoll_.get(), socket);
    streams_.erase(found);
  } else if (const auto newcomer =
                 std::ranges::find(newcomers_, socket, &UniqueFd::get);
             newcomer != newcomers_.end()) {
    UniqueFd taken = std::move(*newcomer);
    newcomers_.erase(newcomer);
    Greet(std::move(taken));
  }
}

void Loop::Greet(UniqueFd socket) {
  const int number = socket.get();
  const std::optional<SocketMessage> message =
      ReceiveMessage(number, kMaxHelloBytes);
  v1::LocalHello hello;
  std::optional<Pipe> pipe = message && hello.ParseFromString(message->bytes)
                                 ? Pipe::Join(number, message->attached.get())
                                 : std::nullopt;
  if (!pipe) {
    ForgetSocket(epoll_.get(), number);
    return;
  }
  const auto stream =
      std::make_shared<Stream>(*this, std::move(socket), *std::move(pipe));
  streams_[number] = stream;
  options_.serve(std::move(hello), stream);
}

}  // namespace gatherd::local
