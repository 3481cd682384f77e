#include "kernels/tensor/buffer.h"

#include <unistd.h>

#include <limits>

#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"

namespace gatherd {
namespace {

constexpr int64_t kMiB = 1 << 20;

TEST(MemoryPoolTest, RefusesWhatIsPastTheBudgetUntilMemoryIsFreed) {
  const MemoryPool pool(8 * kMiB);
  Buffer held = pool.Allocate(6 * kMiB).value();
  EXPECT_THAT(
      pool.Allocate(2 * kMiB + 1),
      StatusIs(absl::StatusCode::kResourceExhausted, "limit is 8388608"));
  EXPECT_THAT(pool.Allocate(2 * kMiB), IsOk());
  held = {};
  EXPECT_EQ(pool.bytes_in_use(), 0);
  EXPECT_THAT(pool.Allocate(8 * kMiB), IsOk());
}

TEST(MemoryPoolTest, RefusesWhatTheSystemCannotGive) {
  const MemoryPool pool(std::numeric_limits<int64_t>::max());
  for (const int64_t size :
       {int64_t{1} << 60, std::numeric_limits<int64_t>::max()}) {
    EXPECT_THAT(pool.Allocate(size),
                StatusIs(absl::StatusCode::kResourceExhausted));
  }
  EXPECT_EQ(pool.bytes_in_use(), 0);
}

TEST(MemoryPoolTest, ReusesALargeBufferOnlyOnceEveryViewHasGone) {
  const MemoryPool pool(64 * kMiB);
  Buffer part = pool.Allocate(4 * kMiB).value().Part(0, 1);
  *part.data() = std::byte{42};
  EXPECT_EQ(*pool.Allocate(4 * kMiB).value().data(), std::byte{0});
  part = {};
  EXPECT_EQ(*pool.Allocate(4 * kMiB - 5).value().data(), std::byte{42});
}

TEST(MemoryPoolTest, ASharedBufferIsASealedMemfdThatOutlivesItsPool) {
  const Buffer shared =
      MemoryPool(kMiB).Allocate(100, Sharing::kShared).value();
  shared.data()[99] = std::byte{7};
  char seen = 0;
  ASSERT_EQ(pread(shared.fd(), &seen, 1, 99), 1);
  EXPECT_EQ(seen, 7);
  EXPECT_NE(ftruncate(shared.fd(), 0), 0);
}

}  // namespace
}  // namespace gatherd
