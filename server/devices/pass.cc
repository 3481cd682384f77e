#include "server/devices/pass.h"

#include <functional>
#include <shared_mutex>
#include <span>

#include "kernels/cpu/gather.h"
#include "kernels/cpu/pool_rows.h"
#include "server/async/waiter.h"
#include "server/devices/mapped_file.h"

namespace gatherd {

absl::Status RunOnHost(const Pass& pass, Range range, std::byte* destination,
                       const std::stop_token& stop) {
  constexpr int64_t kPieceBytes = int64_t{64} << 20;
  const Plan& plan = pass.plan;
  Storage& storage = *pass.source.storage();
  const MappedFile* const file = storage.file();
  const std::span<const std::byte> source = storage.bytes().bytes();
  while (range.size() > 0) {
    GATHERD_RETURN_IF_ERROR(CheckNotStopped(stop));
    const Range piece{range.begin,
                      range.begin + ElementsWithin(plan, range, kPieceBytes)};
    const std::shared_lock reading(storage.gate());
    cpu::AmendRows rewind;
    if (pass.source.outdated()) {
      const Generation* const generation = pass.source.generation().get();
      if (generation->lost()) return GenerationLostError();
      rewind = std::bind_front(&Generation::Rewind, generation);
    }
    if (plan.pooling) {
      cpu::PoolRows(plan, source, piece, destination, rewind);
    } else {
      cpu::Gather(plan, source, piece, destination,
                  file != nullptr ? cpu::Pages::kSmall : cpu::Pages::kHuge);
      if (rewind) rewind(plan, piece, destination);
    }
    if (file != nullptr) GATHERD_RETURN_IF_ERROR(file->CheckIntact());
    range.begin = piece.end;
    destination += piece.size() * WidthOf(plan.type.dtype);
  }
  return absl::OkStatus();
}

}  // namespace gatherd
