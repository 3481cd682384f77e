#include "client/cpp/internal/local_medium.h"

#include <poll.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <optional>
#include <ranges>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "base/event_fd.h"
#include "base/spinner.h"
#include "base/status.h"
#include "client/cpp/internal/fork.h"
#include "proto/local/pipe.h"

namespace gatherd::internal {
namespace {

class PipeCarrier;

class LocalMedium final : public Medium {
 public:
  LocalMedium(const Endpoint& endpoint, Dialer& dialer)
      : endpoint_(endpoint), dialer_(dialer) {}

  absl::StatusOr<std::unique_ptr<Carrier>> Open(
      absl::string_view method, const ChannelPtr& channel) override;

  void PrepareToWait() override;
  bool Wait(Clock::time_point until, bool may_spin) override;
  void Dispatch() override;
  void Interrupt() override;
  size_t good_batch() const override { return 1; }

 private:
  friend class PipeCarrier;

  // A call's end shows only on its socket, so spinning must not hide that.
  static constexpr int kWaitsBetweenLooks = 64;

  struct Watched {
    PipeCarrier* carrier;
    local::Pipe::Watch watch;
  };

  bool HasNews() const;
  bool Sleep(Clock::time_point until);

  const Endpoint& endpoint_;
  Dialer& dialer_;
  std::vector<PipeCarrier*> carriers_;
  bool waiting_ = false;

  // Those that are waited for. They change only in PrepareToWait.
  std::vector<Watched> watched_;
  std::vector<pollfd> sockets_;  // Theirs, and then `event_`.

  EventFd event_;  // Made with the first call.
  std::atomic<bool> interrupted_ = false;
  std::atomic<bool> asleep_ = false;
  Spinner spinner_{kSpinTime, Spinner::For::kAnswer};
  int waits_ = 0;
};

class PipeCarrier final : public Carrier {
 public:
  PipeCarrier(LocalMedium& medium, std::shared_ptr<const UniqueFd> socket,
              local::Pipe pipe)
      : medium_(medium), socket_(std::move(socket)), pipe_(std::move(pipe)) {
    medium_.carriers_.push_back(this);
  }
  ~PipeCarrier() override { std::erase(medium_.carriers_, this); }

  void Write(wire::MessageWriter& message, bool /*last*/) override {
    if (!pipe_.Send(message)) medium_.Interrupt();
  }
  bool writing() const override { return pipe_.sending(); }
  bool can_write() const override { return !writing() && !cancelled_; }

  void ExpectMessage() override {
    if (!std::exchange(reading_, true)) medium_.Interrupt();
  }

  void Cancel() override {
    cancelled_ = true;
    medium_.Interrupt();
  }
  bool Settle() override {
    return !medium_.waiting_ ||
           !std::ranges::contains(medium_.watched_, this,
                                  &LocalMedium::Watched::carrier);
  }

  bool IsWaiting() const { return !cancelled_ && (reading_ || writing()); }
  local::Pipe::Watch Watch() const {
    return pipe_.WatchFor(reading_, writing());
  }
  int socket() const { return socket_->get(); }

  void Advance(bool socket_is_readable) {
    if (cancelled_) return;
    const bool gone = socket_is_readable && !pipe_.ReadSocket();
    if (writing() && pipe_.Flush()) listener->OnWritable();
    // Its last messages come before its end.
    if (!(reading_ || gone) || Receive() || !gone) return;
    listener->Fail(!pipe_.accepted()
                       ? medium_.dialer_.Unheard()
                       : medium_.endpoint_.WhyEnded(
                             pipe_.Ending().value_or(absl::OkStatus()),
                             /*could_not_connect=*/false));
  }

 private:
  // Returns whether the listener has heard.
  bool Receive() {
    absl::StatusOr<std::optional<wire::Slices>> received = pipe_.Receive();
    if (!received.ok()) {
      listener->Fail(absl::InternalError(received.status().message()));
      return true;
    }
    std::optional<wire::Slices>& message = *received;
    if (!message) return false;
    reading_ = false;
    listener->OnReceived(*std::move(message));
    return true;
  }

  LocalMedium& medium_;
  const std::shared_ptr<const UniqueFd> socket_;
  local::Pipe pipe_;
  bool reading_ = false;
  bool cancelled_ = false;
};

absl::StatusOr<std::unique_ptr<Carrier>> LocalMedium::Open(
    absl::string_view method, const ChannelPtr& /*channel*/) {
  if (event_.fd() < 0) {
    absl::StatusOr<EventFd> event = EventFd::Create();
    if (!event.ok()) return dialer_.Unheard();
    event_ = *std::move(event);
  }
  v1::LocalHello hello;
  hello.set_method(std::string(method));
  hello.set_authorization(endpoint_.authorization());
  GATHERD_ASSIGN_OR_RETURN(UniqueFd socket, dialer_.Dial(hello));
  std::optional<local::Pipe> pipe = local::Pipe::Open(socket.get(), hello);
  if (!pipe) return dialer_.Unheard();
  return std::make_unique<PipeCarrier>(
      *this, ClosedInChildren(std::move(socket)), *std::move(pipe));
}

void LocalMedium::PrepareToWait() {
  waiting_ = true;
  interrupted_.store(false, std::memory_order_relaxed);
  watched_.clear();
  sockets_.clear();
  for (PipeCarrier* const carrier : carriers_) {
    if (!carrier->IsWaiting()) continue;
    watched_.push_back({carrier, carrier->Watch()});
    sockets_.push_back({carrier->socket(), POLLIN, 0});
  }
  sockets_.push_back({event_.fd(), POLLIN, 0});
}

bool LocalMedium::Wait(Clock::time_point until, bool may_spin) {
  const auto has_news = [this] { return HasNews(); };
  if (!HasNews() && !(may_spin && spinner_.Until(has_news, until)))
    return Sleep(until);
  if (++waits_ % kWaitsBetweenLooks == 0)
    poll(sockets_.data(), sockets_.size(), 0);
  return true;
}

bool LocalMedium::HasNews() const {
  return interrupted_ || std::ranges::any_of(watched_, [](const Watched& each) {
           return each.watch.HasNews();
         });
}

bool LocalMedium::Sleep(Clock::time_point until) {
  Clock::duration time = std::max(until - Clock::now(), Clock::duration());
  // Nothing can wake it before the first call.
  if (sockets_.back().fd < 0)
    time = std::min<Clock::duration>(time, std::chrono::milliseconds(1));
  if (time > Clock::duration()) {
    for (const Watched& each : watched_) each.watch.Sleep();
    asleep_ = true;
  }
  const timespec timeout = absl::ToTimespec(absl::FromChrono(time));
  const bool found = HasNews() || ppoll(sockets_.data(), sockets_.size(),
                                        &timeout, nullptr) > 0;
  asleep_ = false;
  for (const Watched& each : watched_) each.watch.Wake();
  return found;
}

void LocalMedium::Dispatch() {
  waiting_ = false;
  if (sockets_.back().revents != 0) event_.Reset();
  for (const auto& [each, socket] : std::views::zip(watched_, sockets_))
    each.carrier->Advance(socket.revents != 0);
}

void LocalMedium::Interrupt() {
  if (!waiting_) return;
  interrupted_ = true;
  if (asleep_.exchange(false)) event_.Set();
}

}  // namespace

std::unique_ptr<Medium> NewLocalMedium(const Endpoint& endpoint,
                                       Dialer& dialer) {
  return std::make_unique<LocalMedium>(endpoint, dialer);
}

}  // namespace gatherd::internal
