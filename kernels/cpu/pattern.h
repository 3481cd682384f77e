// A plan's inner axes often pick the same small pattern again and again, from
// one place after another: a stepped or reversed slice, a few columns, a small
// triangle. Such a pattern is worked out once, as a list of byte shuffles.

#ifndef GATHERD_KERNELS_CPU_PATTERN_H_
#define GATHERD_KERNELS_CPU_PATTERN_H_

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/plan/plan.h"

namespace gatherd::cpu {

// The axes from `first_axis` on make up one cell. A cell is a row of periods,
// of which the last may be cut short. All sizes and offsets count bytes; those
// in the source are from the period's first element.
struct Pattern {
  static constexpr int64_t kMaxSize = 8192;

  // Rearranges a window of the source into the output. The next shuffle
  // overwrites what this one has to spare.
  struct Shuffle {
    static constexpr int64_t kWindow = 16;
    static constexpr uint8_t kZero = 0x80;

    // For each byte of the output, its place in the window, or kZero.
    alignas(kWindow) std::array<uint8_t, kWindow> picks;
    int64_t from = 0;
    int64_t to = 0;
  };

  int first_axis = 0;
  int64_t size = 0;     // Of a period in the output.
  int64_t advance = 0;  // From one period to the next in the source.
  std::vector<Shuffle> shuffles = {};
  Range reach = {};  // Covers every window.
  // About one per cache line, in the direction of `advance`, so that the
  // hardware sees one stream.
  std::vector<int64_t> prefetches = {};
};

// Returns nothing if the plan has no pattern, or if `elements` of its output
// are moved as fast without. Its axes must be merged.
std::optional<Pattern> FindPattern(const Plan& plan, int64_t elements);

}  // namespace gatherd::cpu

#endif  // GATHERD_KERNELS_CPU_PATTERN_H_
