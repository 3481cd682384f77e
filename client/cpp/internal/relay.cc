#include "client/cpp/internal/relay.h"

#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/socket.h"
#include "base/status.h"
#include "client/cpp/internal/fork.h"

namespace gatherd::internal {

absl::StatusOr<UniqueFd> Relay::Dial(v1::LocalHello& /*hello*/) {
  GATHERD_ASSIGN_OR_RETURN(auto ends, SocketPair());
  const MutexLock lock(mutex_);
  for (int attempt = 0; attempt < 2; ++attempt) {
    if (control_ == nullptr) {
      if (const absl::Status status = Start(); !status.ok())
        return WithContext("a forked process needs a relay", status);
    }
    if (SendMessage(control_->get(), spreads_ ? "replicas" : "one",
                    ends.second.get()))
      return std::move(ends.first);
    control_.reset();
  }
  return Unheard();
}

absl::Status Relay::Unheard() const {
  return WithReason(
      Reason::kNoAnswer,
      absl::UnavailableError(absl::StrCat(
          "no answer from ", Quote(program_),
          ", which relays a forked process's calls to ", endpoint_.address())));
}

void Relay::Stop() {
  const MutexLock lock(mutex_);
  control_.reset();
  process_.reset();
}

absl::Status Relay::Start() {
  GATHERD_ASSIGN_OR_RETURN(auto ends, SocketPair());
  GATHERD_ASSIGN_OR_RETURN(
      Process process,
      Process::Spawn({program_, "--relay"}, std::array{ends.second.get()}));
  ends.second = {};
  process_.emplace(std::move(process));
  control_ = ClosedInChildren(std::move(ends.first));
  // If it has ended, the first call shows that.
  for (const std::string& part : endpoint_.Save())
    SendMessage(control_->get(), part);
  return absl::OkStatus();
}

}  // namespace gatherd::internal
