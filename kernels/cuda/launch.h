// Decides how a range of a plan is to run. Pure: it needs no device.

#ifndef GATHERD_KERNELS_CUDA_LAUNCH_H_
#define GATHERD_KERNELS_CUDA_LAUNCH_H_

#include <cstdint>
#include <optional>
#include <string>

#include "kernels/cuda/kernels.h"
#include "kernels/plan/plan.h"

namespace gatherd::cuda {

// Which program the kernel gets. Each can do whatever those before it can.
enum class Form : uint8_t {
  kNarrow,   // 32-bit arithmetic.
  kWide,     // 64-bit arithmetic.
  kSpilled,  // Also too long for kernel parameters, and so in device memory.
};

// Enough to fill any GPU many times over. Past it, blocks take several tiles.
inline constexpr int kMaxBlocks = 1 << 20;

struct Launch {
  // Has merged axes, unless it has a pooling: then the tier says how its rows
  // are read. A mask has become a lookup, whose table `scan` fills.
  Plan plan;
  Range range;
  int64_t source_bytes = 0;
  Tier tier = Tier::kElements;
  Form form = Form::kSpilled;
  int blocks = 1;
  // In the row and column tiers: the bytes that each source row gives, and
  // whether they move as whole words that need no shifting.
  int64_t row_bytes = 1;
  bool aligned = false;
  int64_t group_rows = 0;  // How many the column tier stages at once.
  std::optional<MaskScan> scan = std::nullopt;
  int scan_blocks = 0;
};

// `range` is not empty. The size of the source bounds the plan's offsets, so
// that its tables need not be read.
Launch ChooseLaunch(const Plan& plan, Range range, int64_t source_bytes);

// Such as "unaligned rows, 32-bit".
std::string NameOf(const Launch& launch);

// The elements that one thread computes, for a plan with a pooling.
int64_t BagUnitLength(const Launch& launch);

// Whether `lookup` changes along the last axis.
bool PicksColumns(const Lookup& lookup);

// What a plan's program holds at most.
struct ProgramLength {
  int64_t terms = 0;
  int64_t reads = 0;
};
ProgramLength ProgramLengthOf(const Plan& plan);

}  // namespace gatherd::cuda

#endif  // GATHERD_KERNELS_CUDA_LAUNCH_H_
