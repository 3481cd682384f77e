// The stand-in is only worth having if it catches what it claims to.

#include <dlfcn.h>

#include <cstdlib>
#include <string>

#include "gmock/gmock.h"
#include "kernels/ascend/acl.h"
#include "tests/standins/ascend/machine.h"

namespace gatherd::ascend {
namespace {

namespace cann = standin::cann;
using enum acl::CopyKind;

class StandinTest : public testing::Test {
 protected:
  StandinTest() {
    api.aclInit(nullptr);
    api.aclrtSetDevice(0);
    api.aclrtCreateStream(&stream);
    for (void** memory : {&in, &out})
      api.aclrtMalloc(memory, 128, acl::MallocPolicy::kHugeFirst);
    Upload("abcdefgh");
  }
  ~StandinTest() override { cann::PowerCycle(); }

  void Upload(const char* text) const {
    api.aclrtMemcpy(in, 8, text, 8, kHostToDevice);
  }

  std::string Download(void* memory, int code = 0) const {
    std::string text(8, ' ');
    EXPECT_EQ(api.aclrtMemcpy(text.data(), 8, memory, 8, kDeviceToHost), code);
    return text;
  }

  acl::Tensor* Describe(void* memory, const cann::Numbers& shape = {2, 4},
                        acl::DataType dtype = acl::DataType::kInt8) const {
    cann::Numbers strides(shape.size(), shape.back());
    strides.back() = 1;
    const int64_t storage = 8;
    return api.aclCreateTensor(shape.data(), shape.size(), dtype,
                               strides.data(), 0, acl::Format::kNd, &storage, 1,
                               memory);
  }

  acl::Executor* PrepareTril(const cann::Numbers& shape = {2, 4},
                             acl::DataType dtype = acl::DataType::kInt8) const {
    uint64_t size = 0;
    acl::Executor* executor = nullptr;
    EXPECT_EQ(api.aclnnTrilGetWorkspaceSize(Describe(in, shape, dtype), 0,
                                            Describe(out, shape, dtype), &size,
                                            &executor),
              0);
    return executor;
  }

  void Launch(acl::Executor* executor) const {
    EXPECT_EQ(api.aclnnTril(nullptr, 0, executor, stream), 0);
  }

  int Wait() const { return api.aclrtSynchronizeStreamWithTimeout(stream, -1); }

  const acl::Api api = acl::Load().value();
  const std::string garbage = std::string(8, '\xA5');
  acl::Stream stream = nullptr;
  void* in = nullptr;
  void* out = nullptr;
};

TEST_F(StandinTest, DefersWorkUntilASynchronise) {
  Launch(PrepareTril());
  EXPECT_EQ(Download(out), garbage);
  EXPECT_EQ(Wait(), 0);
  EXPECT_EQ(Download(out), std::string("a\0\0\0ef\0\0", 8));
}

TEST_F(StandinTest, ReportsAStickyFaultLateAndLeavesGarbage) {
  acl::Executor* executor = PrepareTril();
  cann::CurrentDevice()->faults.Arm(standin::Fault::kSticky, 0);
  Launch(executor);
  EXPECT_EQ(Wait(), cann::kVectorCoreFault);
  EXPECT_EQ(Download(out, cann::kVectorCoreFault), garbage);
}

TEST_F(StandinTest, FaultsOnAMarkedResult) {
  Upload("!sticky!");
  EXPECT_EQ(Download(in, cann::kVectorCoreFault), garbage);
  EXPECT_EQ(Wait(), cann::kVectorCoreFault);
}

TEST_F(StandinTest, CatchesAReusedExecutor) {
  acl::Executor* executor = PrepareTril();
  Launch(executor);
  EXPECT_DEATH(Launch(executor), "spent or destroyed executor");
  EXPECT_DEATH(api.aclDestroyAclOpExecutor(executor), "destroyed executor");
}

TEST_F(StandinTest, DestroysOnlyARepeatableExecutor) {
  acl::Executor* executor = PrepareTril();
  EXPECT_DEATH(api.aclDestroyAclOpExecutor(executor), "without aclSetAcl");
  EXPECT_EQ(api.aclSetAclOpExecutorRepeatable(executor), 0);
  EXPECT_EQ(api.aclDestroyAclOpExecutor(executor), 0);
}

TEST_F(StandinTest, RefusesWhatWouldBeSlowOrAltered) {
  const auto index = [&](acl::DataType dtype) {
    const acl::Tensor* positions = Describe(in, {2}, acl::DataType::kInt32);
    uint64_t size = 0;
    acl::Executor* executor = nullptr;
    return api.aclnnIndexGetWorkspaceSize(
        Describe(in, {2, 4}, dtype), api.aclCreateTensorList(&positions, 1),
        Describe(out, {2, 4}, dtype), &size, &executor);
  };
  EXPECT_EQ(index(acl::DataType::kInt8), 0);
  EXPECT_DEATH(index(acl::DataType::kInt16), "slow AI CPU");
  // NOLINTNEXTLINE(*EnumCastOutOfRange): gatherd has no name for it.
  const acl::DataType float16{1};
  EXPECT_DEATH(index(float16), "may be altered");
  EXPECT_DEATH(PrepareTril({2, 4}, float16), "may be altered");
}

TEST_F(StandinTest, CatchesAMemberDestroyedTwice) {
  const acl::Tensor* member = Describe(in);
  api.aclDestroyTensorList(api.aclCreateTensorList(&member, 1));
  EXPECT_DEATH(api.aclDestroyTensor(member), "destroyed tensor");
}

TEST_F(StandinTest, CatchesAZeroSizeMalloc) {
  EXPECT_DEATH(api.aclrtMalloc(&in, 0, acl::MallocPolicy::kHugeFirst),
               "zero-size malloc");
}

TEST_F(StandinTest, CatchesAFreeBeforeASynchronise) {
  Launch(PrepareTril());
  EXPECT_DEATH(api.aclrtFree(in), "free before a synchronise");
  Wait();
  EXPECT_EQ(api.aclrtFree(in), 0);
}

TEST_F(StandinTest, CatchesAMisalignedCopy) {
  using Copy = int(void*, size_t, const void*, size_t, int, void*);
  auto* copy = reinterpret_cast<Copy*>(
      dlsym(dlopen("libacl_rt.so", RTLD_LAZY), "aclrtMemcpyAsync"));
  EXPECT_EQ(copy(static_cast<char*>(out) + 64, 8, in, 8, 3, stream), 0);
  EXPECT_DEATH(copy(static_cast<char*>(out) + 32, 8, in, 8, 3, stream),
               "misaligned copy");
}

TEST_F(StandinTest, CatchesBadOperands) {
  PrepareTril(cann::Numbers(8, 1));
  EXPECT_DEATH(PrepareTril(cann::Numbers(9, 1)), "rank over 8");
  // NOLINTNEXTLINE(*EnumCastOutOfRange): gatherd has no name for it.
  const acl::DataType complex64{16};
  EXPECT_DEATH(PrepareTril({2, 4}, complex64), "unsupported dtype");
  EXPECT_DEATH(PrepareTril({0, 4}), "an empty tensor");
  EXPECT_DEATH(Launch(PrepareTril({3, 4})), "outside its storage");
  EXPECT_DEATH(Describe(static_cast<char*>(in) + 32), "misaligned storage");
}

TEST_F(StandinTest, CatchesALeak) {
  EXPECT_DEATH(std::exit(0), "leak at exit: device memory");
  api.aclrtFree(in);
  api.aclrtFree(out);
  api.aclrtDestroyStream(stream);
  EXPECT_DEATH(api.aclFinalize(), "before the devices are reset");
  api.aclrtResetDevice(0);
  const acl::Tensor* tensor = Describe(nullptr);
  EXPECT_DEATH(std::exit(0), "leak at exit: tensor");
  api.aclDestroyTensor(tensor);
  EXPECT_DEATH(std::exit(0), "exit without aclFinalize");
  api.aclFinalize();
  EXPECT_EXIT(std::exit(0), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace gatherd::ascend
