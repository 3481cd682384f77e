#include "server/host_memory.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace gatherd {

int64_t HostMemory(const std::filesystem::path& root) {
  int64_t lowest = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    // "0::/path" in version 2, and "4:memory:/path" in version 1.
    const std::vector<std::string> fields =
        absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    if (!fields[1].empty() && !absl::StrContains(fields[1], "memory")) continue;
    const std::filesystem::path mount = root / "sys/fs/cgroup" / fields[1];
    // A container may see only the end of the path, mounted at the top.
    for (auto group = std::filesystem::path(fields[2]).relative_path();;
         group = group.parent_path()) {
      // Past memory.high nothing is killed, but everything crawls.
      for (const char* name :
           {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
        std::ifstream file(mount / group / name);
        if (int64_t limit = 0; file >> limit) lowest = std::min(lowest, limit);
      }
      if (group.empty()) break;
    }
  }
  return lowest;
}

}  // namespace gatherd
