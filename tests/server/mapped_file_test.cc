#include "server/devices/mapped_file.h"

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"

namespace gatherd {
namespace {

class MappedFileTest : public testing::Test {
 protected:
  MappedFileTest() {
    EXPECT_EQ(ftruncate(fd.get(), size), 0);
    fstat(fd.get(), &opened);
    file = MappedFile::Create(UniqueFd(dup(fd.get())), opened, "table.npy", 0)
               .value();
  }

  const int64_t size = 100 * getpagesize();
  const UniqueFd fd{memfd_create("table", 0)};
  struct stat opened{};
  std::shared_ptr<MappedFile> file;
};

TEST_F(MappedFileTest, ForgetsAllPagesOnceTheKernelHasTakenOne) {
  FilePages& pages = file->pages();
  EXPECT_FALSE(pages.SeemsWarm(3));
  pages.Await(3);
  pages.Await(99);
  EXPECT_TRUE(pages.Verify(3));
  EXPECT_TRUE(pages.SeemsWarm(3) && pages.SeemsWarm(99));

  madvise(const_cast<std::byte*>(file->bytes().data()), size, MADV_DONTNEED);
  EXPECT_FALSE(pages.Verify(3));
  EXPECT_FALSE(pages.SeemsWarm(3) || pages.SeemsWarm(99));
}

// As after a disk's error, the file looks the same again afterwards.
TEST_F(MappedFileTest, RemembersAPageThatCouldNotBeRead) {
  ASSERT_EQ(ftruncate(fd.get(), 0), 0);
  file->pages().Await(50);
  ASSERT_EQ(ftruncate(fd.get(), size), 0);
  const std::array times = {opened.st_atim, opened.st_mtim};
  futimens(fd.get(), times.data());
  EXPECT_THAT(file->CheckIntact(),
              StatusIs(absl::StatusCode::kFailedPrecondition,
                       "table.npy could not be read"));
}

TEST_F(MappedFileTest, AnyOtherBusErrorStillEndsTheProcess) {
  const auto* past_end = static_cast<const volatile char*>(
      mmap(nullptr, 1, PROT_READ, MAP_SHARED, fd.get(), size));
  EXPECT_EXIT(_exit(*past_end), testing::KilledBySignal(SIGBUS), "");
}

}  // namespace
}  // namespace gatherd
