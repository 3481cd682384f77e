#include "server/engine/admission_policy.h"

#include <algorithm>

namespace gatherd {

Verdict Decide(const MemoryState& state, int64_t bytes) {
  const auto [free, regular, express, ahead] = state;
  const int64_t room = free + regular + express;
  if (bytes > room) return Verdict::kNoRoom;
  if (regular + ahead + bytes <= room - room / 8 && bytes <= free)
    return Verdict::kRegular;
  // One that is alone needs no margin for others.
  if (regular + ahead == 0 && bytes <= free) return Verdict::kRegular;
  // When the oldest waiter's turn has come, the lane must make way for it.
  const int64_t spare = room - (regular > 0 ? regular : ahead);
  return express + bytes <= std::min(room / 16, spare / 2) ? Verdict::kExpress
                                                           : Verdict::kWait;
}

}  // namespace gatherd
