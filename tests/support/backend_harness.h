#ifndef GATHERD_TESTS_SUPPORT_BACKEND_HARNESS_H_
#define GATHERD_TESTS_SUPPORT_BACKEND_HARNESS_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/backend/backend.h"
#include "tests/support/random_chain.h"

namespace gatherd {

// Drives one stream of a back end as a worker would, without the worker.
class BackendHarness {
 public:
  static constexpr int64_t kResultBytes = 1 << 20;

  explicit BackendHarness(Backend& backend);

  // Uploads what the plan reads, runs `range` in pieces, and frees all again.
  // Every other call leaves the operands that fit in the area instead.
  absl::StatusOr<std::vector<std::byte>> Run(const Plan& plan,
                                             const Buffer& source, Range range);

  // Computes the whole output into device memory, and then reads that back.
  absl::StatusOr<std::vector<std::byte>> RunAndKeep(const Plan& plan,
                                                    const Buffer& source);

  // Fails the current test unless random chains give the naive answer.
  void CheckRandomChains(int count, int64_t elements);

  // Fails the current test unless a plan from MakeBags gives its answer: as a
  // whole, which every third `seed` keeps on the device, and in a random range.
  void CheckBags(const RandomChain& bags, uint64_t seed);
  void CheckBagsIn(const RandomChain& bags, Range range);

 private:
  // Holds a call's operands, and knows how much of the area they take.
  struct Brought {
    std::vector<std::unique_ptr<DeviceMemory>> owned;
    int64_t area_end = kResultBytes;
  };

  absl::StatusOr<Operand> Bring(const Buffer& buffer, Brought& brought);
  absl::StatusOr<std::vector<std::byte>> RunOn(const Plan& plan, Operand source,
                                               Range range, Brought& brought,
                                               bool keep);

  Backend& backend_;
  Buffer area_;
  std::unique_ptr<PinnedRange> pinned_;
  std::unique_ptr<DeviceStream> stream_;
  int calls_ = 0;
};

}  // namespace gatherd

#endif  // GATHERD_TESTS_SUPPORT_BACKEND_HARNESS_H_
