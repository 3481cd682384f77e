// Whoever must follow a write does so in sectors: readers that are under way,
// devices and the journal. So its cost never depends on the tensor's size.

#ifndef GATHERD_KERNELS_PLAN_SECTORS_H_
#define GATHERD_KERNELS_PLAN_SECTORS_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <vector>

#include "kernels/plan/plan.h"

namespace gatherd {

// It is part of the data folder's format.
inline constexpr int64_t kSectorBytes = 512;

// The sectors that some bytes touch, of which there is at least one.
inline Range SectorsOver(int64_t offset, int64_t size) {
  return {offset / kSectorBytes, (offset + size - 1) / kSectorBytes + 1};
}

// A tensor's last sector may be short.
template <typename Byte>
std::span<Byte> SectorOf(std::span<Byte> tensor, int64_t sector) {
  const int64_t offset = sector * kSectorBytes;
  return tensor.subspan(offset,
                        std::min(kSectorBytes, std::ssize(tensor) - offset));
}

// Copies those sectors of `tensor` to `packed`, one after the other. Zeroes
// make a short one whole.
void PackSectors(std::span<const std::byte> tensor,
                 std::span<const int64_t> sectors, std::byte* packed);

void UnpackSectors(const std::byte* packed, std::span<const int64_t> sectors,
                   std::span<std::byte> tensor);

// Its memory follows the number of different sectors.
class SectorSet {
 public:
  void Add(int64_t sector);
  void Add(const Plan& plan);  // All that it reads.

  // Returns them in order, and forgets them.
  std::vector<int64_t> Take();

 private:
  void Tidy();

  std::vector<int64_t> sectors_;
  size_t tidy_size_ = 0;
};

}  // namespace gatherd

#endif  // GATHERD_KERNELS_PLAN_SECTORS_H_
