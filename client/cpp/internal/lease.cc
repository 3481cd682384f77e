#include "client/cpp/internal/lease.h"

#include <unistd.h>

#include <chrono>
#include <ranges>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "base/process.h"
#include "client/cpp/internal/retry.h"

namespace gatherd::internal {
namespace {

// Of ids, and of tickets. They stay far below the smallest --max-message-size.
constexpr int kMostPerMessage = 8192;

// For calls that the user neither makes nor sees.
class OwnPatience {
 public:
  explicit OwnPatience(std::chrono::seconds timeout, std::stop_token stop = {})
      : patience_(no_callbacks_, {timeout, std::move(stop)}, never_closed_) {}

  Patience& operator*() { return patience_; }

 private:
  const ClientOptions no_callbacks_;
  const std::atomic<bool> never_closed_ = false;
  Patience patience_;
};

}  // namespace

Task<absl::StatusOr<std::string>> Lease::Id(std::string ended,
                                            Patience& patience) {
  if (const MutexLock lock(mutex_); id_ != ended && !id_.empty()) co_return id_;
  // Alone, so that many first puts open one lease.
  Connection& control = routes_.network().control;
  GATHERD_CO_RETURN_IF_ERROR(
      co_await control.Enter(Connection::kPlaces, patience));
  const absl::Cleanup leave = [&] { control.Leave(Connection::kPlaces); };
  if (const MutexLock lock(mutex_); id_ != ended && !id_.empty()) co_return id_;
  const auto open = [&] { return Hold(ended, /*resume=*/false, patience); };
  co_return co_await Retry(control, patience, open);
}

void Lease::Release(std::string id) {
  const MutexLock lock(mutex_);
  if (keeper_ == nullptr) return;
  released_ids_.insert(std::move(id));
  if (!has_releases_.exchange(true)) keeper_->Wake();
}

void Lease::ReleaseTicket(uint64_t ticket) {
  const MutexLock lock(mutex_);
  if (keeper_ == nullptr) return;
  released_tickets_.insert(ticket);
  if (!has_releases_.exchange(true)) keeper_->Wake();
}

Task<absl::Status> Lease::SendReleases(Connection& connection,
                                       Patience& patience) {
  for (bool more = has_releases_; more;) {
    v1::ReleaseRequest request;
    {
      const MutexLock lock(mutex_);
      request.set_lease(id_);
      for (const std::string& id :
           std::views::take(released_ids_, kMostPerMessage))
        request.add_ids(id);
      for (const uint64_t ticket :
           std::views::take(released_tickets_, kMostPerMessage))
        request.add_tickets(ticket);
    }
    v1::ReleaseResponse response;
    GATHERD_CO_RETURN_IF_ERROR(
        co_await connection.Ask("Release", request, response, patience));
    const MutexLock lock(mutex_);
    for (const std::string& id : request.ids()) released_ids_.erase(id);
    for (const uint64_t ticket : request.tickets())
      released_tickets_.erase(ticket);
    has_releases_ = !released_ids_.empty() || !released_tickets_.empty();
    more = request.ids_size() == kMostPerMessage ||
           request.tickets_size() == kMostPerMessage;
    if (has_releases_ && keeper_ != nullptr) keeper_->Wake();
  }
  co_return absl::OkStatus();
}

void Lease::End() {
  v1::ReleaseRequest request;
  mutex_.Lock();
  ended_ = true;
  request.set_lease(std::exchange(id_, {}));
  const std::shared_ptr<HeldCall> call = std::move(call_);
  std::unique_ptr<Chore> keeper = std::move(keeper_);
  mutex_.Unlock();
  keeper.reset();
  if (request.lease().empty()) return;
  request.set_end(true);
  v1::ReleaseResponse response;
  OwnPatience patience(std::chrono::seconds(1));
  const auto ask = [&](Route& route) {
    return route.control.Ask("Release", request, response, *patience);
  };
  // The first attempt may only find that the socket has broken.
  for (int attempt = 0; attempt < 2; ++attempt) {
    if (!MayPass(RunInline(routes_.Take(ask)))) break;
  }
}

Task<absl::StatusOr<std::string>> Lease::Hold(std::string known, bool resume,
                                              Patience& patience) {
  v1::OpenLeaseRequest request;
  request.set_resumable(true);
  if (resume) request.set_resume(known);
  request.mutable_process()->set_space(ProcessSpace());
  request.mutable_process()->set_pid(getpid());
  v1::OpenLeaseResponse response;
  const auto hold = [&](Route& route) {
    return route.control.Hold("OpenLease", request, response, patience);
  };
  GATHERD_CO_ASSIGN_OR_RETURN(std::shared_ptr<HeldCall> call,
                              co_await routes_.Take(hold));
  const MutexLock lock(mutex_);
  if (ended_) co_return ClosedError("the client is closed");
  if (!id_.empty() && id_ != known) co_return id_;
  id_ = response.lease();
  call_.swap(call);
  if (keeper_ == nullptr)
    keeper_ = std::make_unique<Chore>(
        [this](const std::stop_token& stop) { KeepUp(stop); });
  co_return id_;
}

void Lease::KeepUp(const std::stop_token& stop) {
  mutex_.Lock();
  const std::string id = id_;
  const std::shared_ptr<HeldCall> call = call_;
  mutex_.Unlock();
  OwnPatience patience(std::chrono::seconds(10), stop);
  if (call != nullptr && call->HasEnded() &&
      ReasonOf(RunInline(Hold(id, /*resume=*/true, *patience)).status()) ==
          Reason::kLeaseEnded) {
    const MutexLock lock(mutex_);
    if (id_ == id) {
      id_.clear();
      call_.reset();
    }
  }
  const auto send = [&](Route& route) {
    return SendReleases(route.control, *patience);
  };
  RunInline(routes_.Take(send)).IgnoreError();
}

}  // namespace gatherd::internal
