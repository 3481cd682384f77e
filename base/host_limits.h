// How much of the machine this process may use, given the limits of its cgroup
// (version 1 or 2) and of those above it. Tests pass a `root`.

#ifndef GATHERD_BASE_HOST_LIMITS_H_
#define GATHERD_BASE_HOST_LIMITS_H_

#include <cstdint>
#include <filesystem>

namespace gatherd {

// In bytes.
int64_t HostMemory(const std::filesystem::path& root = "/");

// The cores of the affinity mask, or the CPU quota rounded up if that is less.
int64_t HostCores(const std::filesystem::path& root = "/");

}  // namespace gatherd

#endif  // GATHERD_BASE_HOST_LIMITS_H_
