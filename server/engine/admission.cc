#include "server/engine/admission.h"

#include <algorithm>

namespace gatherd {
namespace {

// The margin serves requests below this, which so never queue behind large
// ones.
constexpr int64_t kSmallestClaim = 256 << 10;

}  // namespace

Admission::Claim::~Claim() {
  if (promised_ + allocated_ == 0 && !place_) return;
  const std::lock_guard lock(admission_.mutex_);
  if (place_) admission_.waiting_.erase(*place_);
  admission_.promised_ -= promised_;
  admission_.allocated_ -= allocated_;
}

bool Admission::Claim::TryAdmit(int64_t bytes, bool may_wait) {
  const int64_t limit = admission_.pool_.limit_bytes();
  if (bytes < kSmallestClaim || bytes > limit) return true;
  const std::lock_guard lock(admission_.mutex_);
  const int64_t taken = admission_.pool_.bytes_in_use() + admission_.promised_;
  const int64_t passing = admission_.promised_ + admission_.allocated_;
  std::list<int64_t>& waiting = admission_.waiting_;
  const int64_t ahead =
      waiting.empty() || place_ == waiting.begin() ? 0 : waiting.front();
  const bool fits = taken + ahead + bytes <= limit - limit / 8;
  const bool could_fit =
      passing + ahead > 0 && taken - passing + bytes <= limit;
  if (!fits && could_fit && may_wait) {
    if (!place_) place_ = waiting.insert(waiting.end(), bytes);
    return false;
  }
  if (place_) waiting.erase(*place_);
  place_.reset();
  promised_ = bytes;
  admission_.promised_ += bytes;
  return true;
}

void Admission::Claim::MarkAllocated(int64_t bytes) {
  if (promised_ == 0) return;
  const std::lock_guard lock(admission_.mutex_);
  bytes = std::min(bytes, promised_);
  promised_ -= bytes;
  allocated_ += bytes;
  admission_.promised_ -= bytes;
  admission_.allocated_ += bytes;
}

}  // namespace gatherd
