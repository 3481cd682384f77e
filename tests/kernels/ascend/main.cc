// The loader reads LD_LIBRARY_PATH once, at start-up, so the tests start again
// with the stand-ins on it. A test picks another layout for its subprocesses.

#include <unistd.h>

#include <cstdlib>

#include "gmock/gmock.h"
#include "kernels/ascend/vendor.h"

int main(int argc, char** argv) {
  if (std::getenv("GATHERD_STANDINS_ON_PATH") == nullptr) {
    setenv("GATHERD_STANDINS_ON_PATH", "1", /*replace=*/1);
    setenv("LD_LIBRARY_PATH", GATHERD_STANDINS "/cann", /*replace=*/1);
    execv(argv[0], argv);
    return EXIT_FAILURE;
  }
  testing::InitGoogleMock(&argc, argv);
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const int result = RUN_ALL_TESTS();
  gatherd::ascend::Finalize();
  return result;
}
