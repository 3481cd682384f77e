#include "base/host_limits.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace gatherd {
namespace {

namespace fs = std::filesystem;

// The folders of our cgroups that `controller` may limit.
std::vector<fs::path> CgroupsOf(const fs::path& root,
                                absl::string_view controller) {
  std::vector<fs::path> folders;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    // "0::/path" in version 2, and "4:cpu,cpuacct:/path" in version 1.
    const std::vector<std::string> fields =
        absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    if (!fields[1].empty() &&
        !absl::StrContains("," + fields[1] + ",",
                           absl::StrCat(",", controller, ",")))
      continue;
    // A container may see only the end of the path, mounted at the top.
    for (auto group = fs::path(fields[2]).relative_path();;
         group = group.parent_path()) {
      folders.push_back(root / "sys/fs/cgroup" / fields[1] / group);
      if (group.empty()) break;
    }
  }
  return folders;
}

}  // namespace

int64_t HostMemory(const fs::path& root) {
  int64_t lowest = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const fs::path& group : CgroupsOf(root, "memory")) {
    // Past memory.high nothing is killed, but everything crawls.
    for (const char* name :
         {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
      std::ifstream file(group / name);
      if (int64_t limit = 0; file >> limit) lowest = std::min(lowest, limit);
    }
  }
  return lowest;
}

int64_t HostCores(const fs::path& root) {
  std::array<cpu_set_t, 8> mask{};  // One holds 1,024 cores.
  sched_getaffinity(0, sizeof(mask), mask.data());
  int64_t lowest = std::max(CPU_COUNT_S(sizeof(mask), mask.data()), 1);
  for (const fs::path& group : CgroupsOf(root, "cpu")) {
    // No quota is "max" in version 2, and -1 in version 1.
    int64_t quota = 0;
    int64_t period = 0;
    std::ifstream(group / "cpu.max") >> quota >> period;
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
    if (quota > 0 && period > 0)
      lowest = std::min(lowest, (quota + period - 1) / period);
  }
  return lowest;
}

}  // namespace gatherd
