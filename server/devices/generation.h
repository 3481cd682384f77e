// Writes change a tensor in place. A reader that is under way still sees the
// generation that it began with: it reads the newest bytes, and then puts back
// the sectors that have changed since, from their before-images.

#ifndef GATHERD_SERVER_DEVICES_GENERATION_H_
#define GATHERD_SERVER_DEVICES_GENERATION_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "kernels/plan/plan.h"
#include "kernels/tensor/buffer.h"

namespace gatherd {

// UNAVAILABLE, for a request that had better start again.
absl::Status GenerationLostError();

// One state of a resident tensor's bytes. It lasts as long as its readers do.
// The gate of its Storage guards it.
class Generation {
 public:
  // Whether a later write has begun. This needs no lock.
  bool outdated() const { return outdated_; }

  // Whether its before-images were given up, so that it cannot be read.
  bool lost() const { return lost_; }

  // `out` has `range` of a gather's output, from the newest bytes. This makes
  // it what it was in this generation, which is not lost.
  void Rewind(const Plan& plan, Range range, std::byte* out) const;

 private:
  friend class BeforeImages;
  friend class Storage;

  // Null if that sector has not changed.
  const std::byte* ImageOf(int64_t sector) const;

  std::atomic<bool> outdated_ = false;
  bool lost_ = false;

  // The sectors that changed before the next generation with readers began.
  absl::flat_hash_map<int64_t, const std::byte*> images_;
  std::vector<Buffer> memory_;
  std::shared_ptr<Generation> next_;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_DEVICES_GENERATION_H_
