// Random chains of ops, each with a plan and with a naive answer to compare.

#ifndef GATHERD_TESTS_SUPPORT_RANDOM_CHAIN_H_
#define GATHERD_TESTS_SUPPORT_RANDOM_CHAIN_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/plan/plan.h"
#include "kernels/tensor/buffer.h"

namespace gatherd {

struct RandomChain {
  Buffer source;
  Plan plan;
  std::vector<std::byte>
      expected;  // Computed one op and one element at a time.
};

// The source has about `elements` elements.
RandomChain MakeRandomChain(uint64_t seed, int64_t elements);

}  // namespace gatherd

#endif  // GATHERD_TESTS_SUPPORT_RANDOM_CHAIN_H_
