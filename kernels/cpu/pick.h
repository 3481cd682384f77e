// The loop for a gather along the last axis of short rows. Each row is in the
// cache while it is read, so elements move straight from their indices.

#ifndef GATHERD_KERNELS_CPU_PICK_H_
#define GATHERD_KERNELS_CPU_PICK_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "kernels/cpu/stores.h"
#include "kernels/plan/plan.h"

namespace gatherd::cpu {

// Element n of the output is element table[first_entry + n] of row n / count.
struct RowPicks {
  Table table;
  int64_t first_entry;
  int64_t width;
  int64_t first_row;  // These two are in bytes of the source.
  int64_t row_step;
  int64_t count;
};

// Nothing unless the plan, whose axes are merged, has that form and reads most
// lines of each row.
std::optional<RowPicks> FindRowPicks(const Plan& plan);

void PickFromRows(const std::byte* source, const RowPicks& picks, Range range,
                  Stores stores, std::byte* out);

}  // namespace gatherd::cpu

#endif  // GATHERD_KERNELS_CPU_PICK_H_
