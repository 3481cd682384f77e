#include "kernels/cpu/pattern.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <numeric>
#include <span>

#include "kernels/cpu/cells.h"
#include "kernels/plan/evaluate.h"

namespace gatherd::cpu {
namespace {

using Shuffle = Pattern::Shuffle;

constexpr int64_t kCacheLine = 64;
// A period this long repays its loop, and is quick to work out.
constexpr int64_t kEnoughBytes = 512;
constexpr int64_t kFewestPeriods = 16;
// Of a period. Fewer are moved one by one in less time than its loop takes.
constexpr int64_t kFewestRuns = 8;
constexpr int64_t kDropped = std::numeric_limits<int64_t>::min();

bool Varies(const Affine& affine, int first_axis, int end_axis) {
  return std::any_of(affine.strides.begin() + first_axis,
                     affine.strides.begin() + end_axis,
                     [](int64_t stride) { return stride != 0; });
}

bool GuardsIgnoreAxesBefore(const Plan& plan, int axis) {
  const auto varies = [&](const Affine& affine) {
    return Varies(affine, 0, axis);
  };
  return std::ranges::none_of(plan.guards, [&](const Formula& guard) {
    return varies(guard.affine) ||
           std::ranges::any_of(guard.lookups, varies, &Lookup::position);
  });
}

// Whether the axes before `axis` only shift what the others pick.
bool SplitsAt(const Plan& plan, int axis) {
  const auto straddles = [&](const Lookup& lookup) {
    return Varies(lookup.position, 0, axis) &&
           Varies(lookup.position, axis, Rank(plan.shape()));
  };
  return GuardsIgnoreAxesBefore(plan, axis) &&
         std::ranges::none_of(plan.offset.lookups, straddles);
}

int64_t DivideUp(int64_t value, int64_t by) { return (value + by - 1) / by; }

// Takes axes from the inside out until the period is long enough.
std::optional<Pattern> ChoosePeriod(const Plan& plan) {
  const int64_t width = WidthOf(plan.type.dtype);
  std::optional<Pattern> best;
  int64_t inner = width;  // The bytes of one step along the axis.
  for (int axis = Rank(plan.shape()) - 1;
       axis >= 0 && inner <= Pattern::kMaxSize; inner *= plan.shape()[axis--]) {
    if (!SplitsAt(plan, axis)) continue;
    const int64_t extent = plan.shape()[axis];
    int64_t steps = extent;
    if (!plan.offset.LooksUpAlong(axis) &&
        GuardsIgnoreAxesBefore(plan, axis + 1)) {
      // Equal periods, so that the last does not prefetch far past its end.
      steps =
          DivideUp(extent, std::max<int64_t>(extent * inner / kEnoughBytes, 1));
    }
    if (steps * inner > Pattern::kMaxSize) break;
    best = {axis, steps * inner,
            steps * plan.offset.affine.strides[axis] * width};
    if (best->size >= kEnoughBytes) break;
  }
  return best;
}

// Where each of the plan's first `count` elements lies from the first, in
// bytes, or kDropped.
std::vector<int64_t> OffsetsOf(const Plan& plan, int64_t count) {
  std::vector<int64_t> offsets(count);
  Evaluate(plan.offset, plan.shape(), 0, offsets);
  const int64_t width = WidthOf(plan.type.dtype);
  for (const int64_t first = offsets[0]; int64_t& offset : offsets)
    offset = (offset - first) * width;
  std::vector<int64_t> values(count);
  for (const Formula& guard : plan.guards) {
    Evaluate(guard, plan.shape(), 0, values);
    for (int64_t n = 0; n < count; ++n)
      offsets[n] = values[n] > 0 ? kDropped : offsets[n];
  }
  return offsets;
}

// Makes one shuffle of as many elements from the front of `offsets` as share a
// window, and removes those.
Shuffle TakeShuffle(std::span<const int64_t>& offsets, int64_t width) {
  const int64_t most = std::min(std::ssize(offsets), Shuffle::kWindow / width);
  std::optional<Range> window;
  int64_t count = 0;
  for (; count < most; ++count) {
    if (offsets[count] == kDropped) continue;
    Range wider{offsets[count], offsets[count] + width};
    if (window) {
      wider = {std::min(wider.begin, window->begin),
               std::max(wider.end, window->end)};
    }
    if (wider.size() > Shuffle::kWindow) break;
    window = wider;
  }
  Shuffle shuffle{.picks = {}, .from = window.value_or(Range()).begin};
  shuffle.picks.fill(Shuffle::kZero);
  for (int64_t n = 0; n < count; ++n) {
    if (offsets[n] == kDropped) continue;
    std::iota(&shuffle.picks[n * width], &shuffle.picks[n * width] + width,
              offsets[n] - shuffle.from);
  }
  offsets = offsets.subspan(count);
  return shuffle;
}

void NoteReads(Pattern& pattern) {
  std::vector<int64_t> starts(pattern.shuffles.size());
  std::ranges::transform(pattern.shuffles, starts.begin(), &Shuffle::from);
  std::ranges::sort(starts);
  pattern.reach = {starts.front(), starts.back() + Shuffle::kWindow};
  std::vector<int64_t>& lines = pattern.prefetches;
  for (const int64_t start : starts) {
    if (lines.empty() || start >= lines.back() + 2 * kCacheLine) {
      lines.push_back(start);
    } else if (start >= lines.back() + kCacheLine) {
      lines.push_back(lines.back() + kCacheLine);
    }
  }
  lines.push_back(pattern.reach.end - 1);
  if (pattern.advance < 0) std::ranges::reverse(lines);
}

}  // namespace

std::optional<Pattern> FindPattern(const Plan& plan, int64_t elements) {
  const int64_t width = WidthOf(plan.type.dtype);
  const bool runs = EndsInRun(plan);
  const int64_t run = runs ? plan.shape().back() : 1;
  if (plan.mask || run * width >= kCacheLine ||
      elements * width < kFewestPeriods * kEnoughBytes) {
    return std::nullopt;
  }
  std::optional<Pattern> pattern = ChoosePeriod(plan);
  if (!pattern || elements * width < kFewestPeriods * pattern->size ||
      pattern->size < kFewestRuns * run * width) {
    return std::nullopt;
  }

  const std::vector<int64_t> offsets = OffsetsOf(plan, pattern->size / width);
  for (std::span rest = offsets; !rest.empty();) {
    const int64_t to = pattern->size - std::ssize(rest) * width;
    pattern->shuffles.push_back(TakeShuffle(rest, width));
    pattern->shuffles.back().to = to;
  }
  // The general loops are as fast on a long line of scattered runs.
  const int64_t line = plan.shape()[Rank(plan.shape()) - (runs ? 2 : 1)];
  if (line >= kLongLine && plan.guards.empty() &&
      3 * std::ssize(pattern->shuffles) > 2 * std::ssize(offsets) / run) {
    return std::nullopt;
  }
  NoteReads(*pattern);
  return pattern;
}

}  // namespace gatherd::cpu
