#include "server/devices/generation.h"

#include <algorithm>
#include <cstring>

#include "base/status.h"
#include "kernels/plan/runs.h"
#include "kernels/plan/sectors.h"

namespace gatherd {

absl::Status GenerationLostError() {
  return WithReason(
      Reason::kGenerationLost,
      absl::UnavailableError(
          "a tensor was written to while this request read it, and its earlier "
          "rows could not be kept; try again, or raise --memory-limit"));
}

void Generation::Rewind(const Plan& plan, Range range, std::byte* out) const {
  Runs(plan).Visit(range, [&](std::span<const ByteRun> runs) {
    for (const ByteRun& run : runs) {
      for (int64_t done = 0, size = 0; done < run.size; done += size) {
        const int64_t at = run.source + done;
        size = std::min(run.size - done, kSectorBytes - at % kSectorBytes);
        if (const std::byte* image = ImageOf(at / kSectorBytes))
          std::memmove(out + run.output + done, image + at % kSectorBytes,
                       size);
      }
    }
  });
}

const std::byte* Generation::ImageOf(int64_t sector) const {
  for (const Generation* each = this; each != nullptr;
       each = each->next_.get()) {
    if (const auto found = each->images_.find(sector);
        found != each->images_.end())
      return found->second;
  }
  return nullptr;
}

}  // namespace gatherd
