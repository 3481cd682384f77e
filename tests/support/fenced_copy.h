#ifndef GATHERD_TESTS_SUPPORT_FENCED_COPY_H_
#define GATHERD_TESTS_SUPPORT_FENCED_COPY_H_

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <span>

#include "kernels/tensor/buffer.h"

namespace gatherd {

// A copy of some bytes, hard against one of two pages that fault when touched.
class FencedCopy {
 public:
  FencedCopy(const Buffer& bytes, bool at_end)
      : size_((bytes.size() / page_ + 3) * page_),
        memory_(static_cast<std::byte*>(mmap(
            nullptr, size_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))),
        copy_(memory_ + (at_end ? size_ - page_ - bytes.size() : page_),
              bytes.size()) {
    mprotect(memory_ + page_, size_ - 2 * page_, PROT_READ | PROT_WRITE);
    std::ranges::copy(bytes.bytes(), copy_.begin());
  }
  FencedCopy(const FencedCopy&) = delete;
  FencedCopy& operator=(const FencedCopy&) = delete;
  ~FencedCopy() { munmap(memory_, size_); }

  std::span<const std::byte> bytes() const { return copy_; }

 private:
  const int64_t page_ = getpagesize();
  const int64_t size_;
  std::byte* const memory_;
  const std::span<std::byte> copy_;
};

}  // namespace gatherd

#endif  // GATHERD_TESTS_SUPPORT_FENCED_COPY_H_
