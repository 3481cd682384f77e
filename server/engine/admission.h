#ifndef GATHERD_SERVER_ENGINE_ADMISSION_H_
#define GATHERD_SERVER_ENGINE_ADMISSION_H_

#include <cstdint>
#include <list>
#include <mutex>
#include <optional>

#include "kernels/tensor/buffer.h"

namespace gatherd {

// Decides whether a request's inputs may be allocated now, or had better wait
// for the memory of other requests. It keeps a margin, so that those which have
// started can finish, and room for the one that has waited longest.
// Thread-safe.
class Admission {
 public:
  // One request's share, from TryAdmit until it is destroyed.
  class Claim {
   public:
    explicit Claim(Admission& admission) : admission_(admission) {}
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim();

    // Returns false only if the caller `may_wait`, and that would help.
    bool TryAdmit(int64_t bytes, bool may_wait = true);

    // From now on the pool counts `bytes` more of the share, or all of it.
    void MarkAllocated(int64_t bytes = INT64_MAX);

   private:
    Admission& admission_;
    int64_t promised_ = 0;
    int64_t allocated_ = 0;
    std::optional<std::list<int64_t>::iterator> place_;  // While it waits.
  };

  explicit Admission(const MemoryPool& pool) : pool_(pool) {}

 private:
  const MemoryPool& pool_;
  std::mutex mutex_;            // Guards all below.
  std::list<int64_t> waiting_;  // Their sizes, the oldest first.
  int64_t promised_ = 0;
  int64_t allocated_ = 0;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_ADMISSION_H_
