#ifndef GATHERD_KERNELS_PLAN_TABLE_H_
#define GATHERD_KERNELS_PLAN_TABLE_H_

#include <cstdint>

#include "kernels/tensor/buffer.h"

namespace gatherd {

// Checked, non-negative indices. Immutable.
struct Table {
  Buffer buffer;
  // Whether the entries are int32_t, not int64_t. For narrow elements, reading
  // the indices is most of a gather's work.
  bool narrow = false;

  int64_t entry_width() const { return narrow ? 4 : 8; }
  int64_t size() const { return buffer.size() / entry_width(); }

  // Calls `visitor` with a pointer to the entries, of their own type.
  auto Visit(auto visitor) const {
    return narrow ? visitor(reinterpret_cast<const int32_t*>(buffer.data()))
                  : visitor(reinterpret_cast<const int64_t*>(buffer.data()));
  }

  int64_t operator[](int64_t n) const {
    return Visit([n](const auto* entries) -> int64_t { return entries[n]; });
  }
};

}  // namespace gatherd

#endif  // GATHERD_KERNELS_PLAN_TABLE_H_
