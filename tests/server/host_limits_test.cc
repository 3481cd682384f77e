#include "base/host_limits.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>

#include "base/random_id.h"
#include "gtest/gtest.h"

namespace gatherd {
namespace {

class HostLimitsTest : public testing::Test {
 protected:
  ~HostLimitsTest() override { remove_all(root_); }

  void Write(const std::string& path, const std::string& text) const {
    create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text;
  }

  std::filesystem::path root_ = testing::TempDir() + RandomId();
};

TEST_F(HostLimitsTest, TheLowestLimitAboveUsCounts) {
  Write("proc/self/cgroup", "0::/pods/ours/gatherd\n");
  Write("sys/fs/cgroup/pods/ours/gatherd/memory.max", "max\n");
  Write("sys/fs/cgroup/pods/ours/memory.max", "2000\n");
  Write("sys/fs/cgroup/pods/theirs/memory.max", "1000\n");
  Write("sys/fs/cgroup/pods/memory.max", "3000\n");
  EXPECT_EQ(HostMemory(root_), 2000);
}

TEST_F(HostLimitsTest, TheLimitThatThrottlesCountsToo) {
  Write("proc/self/cgroup", "0::/service\n");
  Write("sys/fs/cgroup/service/memory.max", "3000\n");
  Write("sys/fs/cgroup/service/memory.high", "2000\n");
  EXPECT_EQ(HostMemory(root_), 2000);
  Write("sys/fs/cgroup/service/memory.high", "max\n");
  EXPECT_EQ(HostMemory(root_), 3000);
}

TEST_F(HostLimitsTest, AVersion1ContainerSeesItsGroupAtTheTop) {
  Write("proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n");
  EXPECT_EQ(HostMemory(root_), 4096);
}

TEST_F(HostLimitsTest, ALimitAboveTheMachinesMeansNothing) {
  const int64_t machine = HostMemory(root_);
  Write("proc/self/cgroup", "4:memory:/\n");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_GT(machine, 1 << 20);
  EXPECT_EQ(HostMemory(root_), machine);
}

TEST_F(HostLimitsTest, AQuotaIsRoundedUpAndNeverAddsCores) {
  const int64_t cores = HostCores(root_);
  Write("proc/self/cgroup", "0::/pod/gatherd\n");
  Write("sys/fs/cgroup/pod/gatherd/cpu.max", "max 100000\n");
  EXPECT_EQ(HostCores(root_), cores);
  Write("sys/fs/cgroup/pod/cpu.max", "900000000 100000\n");
  EXPECT_EQ(HostCores(root_), cores);
  Write("sys/fs/cgroup/pod/cpu.max", "150000 100000\n");
  EXPECT_EQ(HostCores(root_), std::min<int64_t>(cores, 2));
  Write("sys/fs/cgroup/pod/cpu.max", "50000 100000\n");
  EXPECT_EQ(HostCores(root_), 1);
}

TEST_F(HostLimitsTest, AVersion1QuotaCountsToo) {
  const int64_t cores = HostCores(root_);
  Write("proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/docker/a\n");
  Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(HostCores(root_), cores);
  Write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "100000\n");
  EXPECT_EQ(HostCores(root_), 1);
}

}  // namespace
}  // namespace gatherd
