#include "server/rpc/lease_holders.h"

#include <utility>
#include <vector>

#include "base/process.h"
#include "base/status.h"
#include "server/log/log.h"

namespace gatherd {
namespace {

constexpr std::chrono::milliseconds kSweepInterval{100};

constexpr const char* kClientClosed = "its client closed";
constexpr const char* kClientEnded = "its client's process ended";
constexpr const char* kCallEnded = "its client's connection ended";
constexpr const char* kGraceEnded =
    "its client's connection broke, and stayed so for longer than "
    "--lease-grace";

}  // namespace

LeaseHolders::LeaseHolders(Engine& engine, std::chrono::milliseconds grace)
    : engine_(engine),
      grace_(grace),
      process_space_(ProcessSpace()),
      sweeper_(kSweepInterval, [this] { EndAbandoned(); }),
      orphan_sweeper_(std::chrono::seconds(1), [this] { EndOrphaned(); }) {}

absl::StatusOr<std::string> LeaseHolders::Hold(
    const v1::OpenLeaseRequest& request, const Call& call) {
  const bool resumes = !request.resume().empty();
  const bool nearby = !call.is_local && !process_space_.empty() &&
                      request.process().space() == process_space_;
  const MutexLock lock(mutex_);
  if (resumes)
    GATHERD_RETURN_IF_ERROR(engine_.store.CheckLease(request.resume()));
  std::string lease = resumes ? request.resume() : engine_.store.OpenLease();
  Holding& holding = holdings_[lease];
  holding = {.calls = holding.calls + 1,
             .resumable = resumes || request.resumable(),
             .pid = nearby ? request.process().pid() : 0,
             .peer = call.Peer()};
  deadlines_.erase(lease);
  return lease;
}

void LeaseHolders::LetGo(const std::string& lease, const Call& call) {
  {
    const MutexLock lock(mutex_);
    const auto found = holdings_.find(lease);
    if (found == holdings_.end() || --found->second.calls > 0) return;
    // No network lies between the ends of a Unix socket, so none has broken.
    if (found->second.resumable && !call.on_unix_socket &&
        engine_.store.LeaseOwnsAny(lease)) {
      deadlines_[lease] = Clock::now() + grace_;
      return;
    }
  }
  End(lease, kCallEnded);
}

void LeaseHolders::Close(const std::string& lease) {
  End(lease, kClientClosed, /*closed=*/true);
}

void LeaseHolders::End(const std::string& lease, const std::string& cause,
                       bool closed) {
  std::string peer;
  std::vector<ResidentPtr> dropped;
  {
    const MutexLock lock(mutex_);
    const auto found = holdings_.find(lease);
    if (found == holdings_.end() || (found->second.calls > 0 && !closed))
      return;
    peer = std::move(found->second.peer);
    holdings_.erase(found);
    deadlines_.erase(lease);
    dropped = engine_.store.EndLease(lease, cause);
  }
  int64_t bytes = 0;
  for (const ResidentPtr& resident : dropped)
    bytes += resident->type.byte_size();
  const LogLevel level = dropped.empty() ? LogLevel::kDebug : LogLevel::kInfo;
  Log(cause == kGraceEnded ? LogLevel::kWarn : level, "a lease ended",
      {{"cause", cause},
       {"tensors", std::ssize(dropped)},
       {"bytes", bytes},
       {"peer", peer}});
  dropped.clear();
  engine_.admission.Reconsider();
}

void LeaseHolders::EndAbandoned() {
  std::vector<std::pair<std::string, const char*>> ending;
  {
    const MutexLock lock(mutex_);
    for (const auto& [lease, deadline] : deadlines_) {
      if (holdings_.at(lease).IsOrphaned()) {
        ending.emplace_back(lease, kClientEnded);
      } else if (Clock::now() >= deadline) {
        ending.emplace_back(lease, kGraceEnded);
      }
    }
  }
  for (const auto& [lease, cause] : ending) End(lease, cause);
}

void LeaseHolders::EndOrphaned() {
  std::vector<std::string> ending;
  {
    const MutexLock lock(mutex_);
    for (const auto& [lease, holding] : holdings_) {
      if (holding.IsOrphaned()) ending.push_back(lease);
    }
  }
  for (const std::string& lease : ending)
    End(lease, kClientEnded, /*closed=*/true);
}

}  // namespace gatherd
