#include "base/descriptor_limit.h"

#include <sys/resource.h>

#include <algorithm>

namespace gatherd {
namespace {

rlimit Limits() {
  rlimit limits{};
  getrlimit(RLIMIT_NOFILE, &limits);
  return limits;
}

}  // namespace

int64_t DescriptorLimit() { return static_cast<int64_t>(Limits().rlim_cur); }

void RaiseDescriptorLimit() {
  rlimit limits = Limits();
  limits.rlim_cur = limits.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limits);
}

bool IsReservedDescriptor(int fd) {
  const int64_t limit = DescriptorLimit();
  return fd >= limit - std::clamp<int64_t>(limit / 8, 16, 256);
}

}  // namespace gatherd
