#include "server/devices/pass.h"

#include <algorithm>
#include <shared_mutex>

#include "kernels/cpu/gather.h"
#include "server/async/waiter.h"

namespace gatherd {

absl::Status RunOnHost(const Pass& pass, Range range, std::byte* destination,
                       const std::stop_token& stop) {
  constexpr int64_t kPieceBytes = int64_t{64} << 20;
  const int64_t width = WidthOf(pass.plan.type.dtype);
  Storage& source = *pass.source.storage();
  const Generation* const generation = pass.source.generation().get();
  while (range.size() > 0) {
    GATHERD_RETURN_IF_ERROR(CheckNotStopped(stop));
    const Range piece{range.begin,
                      std::min(range.end, range.begin + kPieceBytes / width)};
    const std::shared_lock reading(source.gate());
    cpu::Gather(pass.plan, source.bytes().bytes(), piece, destination);
    if (generation != nullptr)
      GATHERD_RETURN_IF_ERROR(
          generation->Rewind(pass.plan, piece, destination));
    range.begin = piece.end;
    destination += piece.size() * width;
  }
  return absl::OkStatus();
}

}  // namespace gatherd
