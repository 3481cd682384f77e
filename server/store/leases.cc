#include "server/store/leases.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace gatherd {
namespace {

constexpr size_t kProcessDigits = 8;
constexpr size_t kTagDigits = 24;

// How many ended leases are remembered, and how many tickets for each open one.
constexpr size_t kRememberedLeases = 16384;
constexpr size_t kRememberedTickets = 1024;

}  // namespace

absl::string_view Leases::TagOf(absl::string_view id) {
  return id.substr(0, kTagDigits);
}

std::string Leases::Open() {
  const std::string tag(TagOf(process_.substr(0, kProcessDigits) + RandomId()));
  return open_.insert({tag, {.id = tag + RandomId()}}).first->second.id;
}

absl::Status Leases::CheckTakes(const std::string& lease,
                                uint64_t ticket) const {
  const Lease* const found = Find(lease);
  if (found == nullptr) {
    return WithReason(Reason::kLeaseEnded,
                      absl::FailedPreconditionError("the lease has ended: " +
                                                    WhyGone(lease)));
  }
  if (!found->given_up.contains(ticket)) return absl::OkStatus();
  return absl::CancelledError("the client has released the request's ticket");
}

std::string Leases::Add(const std::string& lease, uint64_t ticket) {
  std::string id = absl::StrCat(TagOf(lease), RandomId());
  open_.at(TagOf(lease)).tensors[id] = ticket;
  return id;
}

void Leases::Remove(const std::string& id) {
  open_.at(TagOf(id)).tensors.erase(id);
}

bool Leases::OwnsAny(const std::string& lease) const {
  const Lease* const found = Find(lease);
  return found != nullptr && !found->tensors.empty();
}

std::vector<std::string> Leases::Release(const std::string& lease,
                                         std::span<const std::string> ids,
                                         std::span<const uint64_t> tickets) {
  std::vector<std::string> released;
  if (Find(lease) == nullptr) return released;
  auto& [id, tensors, given_up] = open_.at(TagOf(lease));
  for (const std::string& each : ids) {
    if (tensors.erase(each) > 0) released.push_back(each);
  }
  if (tickets.empty()) return released;
  given_up.insert(tickets.begin(), tickets.end());
  given_up.erase(0);
  absl::erase_if(tensors, [&](const auto& tensor) {
    if (!given_up.contains(tensor.second)) return false;
    released.push_back(tensor.first);
    return true;
  });
  while (given_up.size() > kRememberedTickets) given_up.erase(given_up.begin());
  return released;
}

std::vector<std::string> Leases::End(const std::string& lease,
                                     std::string cause) {
  if (Find(lease) == nullptr) return {};
  const auto ended = open_.extract(TagOf(lease));
  causes_[ended_.emplace_back(ended.key())] = std::move(cause);
  if (ended_.size() > kRememberedLeases) {
    causes_.erase(ended_.front());
    ended_.pop_front();
  }
  return std::ranges::to<std::vector>(std::views::keys(ended.mapped().tensors));
}

std::string Leases::WhyGone(absl::string_view id) const {
  if (id.substr(0, kProcessDigits) != process_.substr(0, kProcessDigits))
    return "the server has restarted, or it is another server's";
  if (open_.contains(TagOf(id)))
    return "it was dropped, or freed with its last handle";
  const auto cause = causes_.find(TagOf(id));
  return cause != causes_.end() ? cause->second : "its client left long ago";
}

const Leases::Lease* Leases::Find(const std::string& lease) const {
  const auto found = open_.find(TagOf(lease));
  if (found == open_.end() || found->second.id != lease) return nullptr;
  return &found->second;
}

}  // namespace gatherd
