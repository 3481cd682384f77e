#ifndef GATHERD_SERVER_HOST_MEMORY_H_
#define GATHERD_SERVER_HOST_MEMORY_H_

#include <cstdint>
#include <filesystem>

namespace gatherd {

// The most memory that this process may use: the machine's, or the lowest limit
// of its cgroup (version 1 or 2) and of those above it. Tests pass a `root`.
int64_t HostMemory(const std::filesystem::path& root = "/");

}  // namespace gatherd

#endif  // GATHERD_SERVER_HOST_MEMORY_H_
