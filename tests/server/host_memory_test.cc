#include "server/host_memory.h"

#include <filesystem>
#include <fstream>
#include <string>

#include "base/random_id.h"
#include "gtest/gtest.h"

namespace gatherd {
namespace {

class HostMemoryTest : public testing::Test {
 protected:
  ~HostMemoryTest() override { remove_all(root_); }

  void Write(const std::string& path, const std::string& text) const {
    create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text;
  }

  std::filesystem::path root_ = testing::TempDir() + RandomId();
};

TEST_F(HostMemoryTest, TheLowestLimitAboveUsCounts) {
  Write("proc/self/cgroup", "0::/pods/ours/gatherd\n");
  Write("sys/fs/cgroup/pods/ours/gatherd/memory.max", "max\n");
  Write("sys/fs/cgroup/pods/ours/memory.max", "2000\n");
  Write("sys/fs/cgroup/pods/theirs/memory.max", "1000\n");
  Write("sys/fs/cgroup/pods/memory.max", "3000\n");
  EXPECT_EQ(HostMemory(root_), 2000);
}

TEST_F(HostMemoryTest, TheLimitThatThrottlesCountsToo) {
  Write("proc/self/cgroup", "0::/service\n");
  Write("sys/fs/cgroup/service/memory.max", "3000\n");
  Write("sys/fs/cgroup/service/memory.high", "2000\n");
  EXPECT_EQ(HostMemory(root_), 2000);
  Write("sys/fs/cgroup/service/memory.high", "max\n");
  EXPECT_EQ(HostMemory(root_), 3000);
}

TEST_F(HostMemoryTest, AVersion1ContainerSeesItsGroupAtTheTop) {
  Write("proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "4096\n");
  EXPECT_EQ(HostMemory(root_), 4096);
}

TEST_F(HostMemoryTest, ALimitAboveTheMachinesMeansNothing) {
  const int64_t machine = HostMemory(root_);
  Write("proc/self/cgroup", "4:memory:/\n");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_GT(machine, 1 << 20);
  EXPECT_EQ(HostMemory(root_), machine);
}

}  // namespace
}  // namespace gatherd
