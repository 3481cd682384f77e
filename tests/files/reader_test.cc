#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <string>
#include <vector>

#include "base/unique_fd.h"
#include "files/checkpoint.h"
#include "tests/files/fixture.h"

namespace gatherd {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

TEST_F(FilesTest, RefusesAFileCutAtAnyByte) {
  for (const std::string& whole :
       {Npy(Dict("'|u1'", "(2,)"), "ab"),
        Safetensors(Object({Entry("a", 0, 2)}), "ab")}) {
    for (size_t size = 1; size < whole.size(); ++size)
      ExpectRefused({{whole.substr(0, size), "truncated"}});
  }
}

TEST_F(FilesTest, SaysWhatAForeignFileIs) {
  ExpectRefused({
      {"", "empty"},
      {"PK\x03\x04 and more", "unzip an .npz"},
      {"\x80\x04 and more", "pickle"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {R"({"key": {"in": "plain JSON"}})", "not a .npy or .safetensors file"},
  });
  EXPECT_THAT(ReadSoleTensor(Put(Safetensors("{}")), pool),
              StatusIs(StatusCode::kInvalidArgument, "holds 0 tensors"));
  EXPECT_THAT(ReadTensorFile(directory / "absent", pool),
              StatusIs(StatusCode::kNotFound, "absent: cannot open it"));
  EXPECT_THAT(ReadTensorFile(directory, pool),
              StatusIs(StatusCode::kInvalidArgument, "directory"));
  ASSERT_EQ(mkfifo((directory / "fifo").c_str(), 0600), 0);
  EXPECT_THAT(ReadTensorFile(directory / "fifo", pool),
              StatusIs(StatusCode::kInvalidArgument, "pipe"));
}

TEST_F(FilesTest, NamesAnNpyByItsStemAndOwnsItsBytes) {
  const std::string path = Put(Npy(Dict("'|u1'", "(2,)"), "ab"), "emb.v2.bin");
  const NamedTensor named = ReadTensorFile(path, pool).value().at(0);
  fs::resize_file(path, 0);
  EXPECT_EQ(named.name, "emb.v2");
  EXPECT_EQ(BytesOf(named.tensor), "ab");
}

TEST_F(FilesTest, RefusesAFileThatChangesWhileItIsRead) {
  const std::string path = Put(Npy(Dict("'|u1'", "(2,)"), "ab"));
  // Or the file would keep this test's own writes out, until its lease ends.
  const UniqueFd writer(open(path.c_str(), O_RDWR));
  const TensorFile file = TensorFile::Open(path).value();
  fs::last_write_time(path, {});
  EXPECT_THAT(file.Read(file.entries(), pool),
              StatusIs(StatusCode::kAborted, "changed"));
  fs::resize_file(path, file.input().size() - 1);
  EXPECT_THAT(file.Read(file.entries(), pool),
              StatusIs(StatusCode::kAborted, "changed"));
}

TEST_F(FilesTest, SeesAWriterThatLeavesTheTimeStampsAlone) {
  const std::string path = Put(std::string(1 << 20, 'a'));
  const UniqueFd writer(open(path.c_str(), O_RDWR));
  auto* const mapped = static_cast<char*>(mmap(
      nullptr, 1 << 20, PROT_READ | PROT_WRITE, MAP_SHARED, writer.get(), 0));
  mapped[900'000] = 'b';  // Only the first write to a page changes them.

  const InputFile file = InputFile::Open(path).value();
  EXPECT_TRUE(file.has_writer());
  ASSERT_TRUE(file.ReadHeader(0, file.size()).ok());
  EXPECT_TRUE(file.CheckUnchanged().ok());
  mapped[900'000] = 'c';
  EXPECT_THAT(file.CheckUnchanged(), StatusIs(StatusCode::kAborted, "changed"));
  munmap(mapped, 1 << 20);
}

TEST_F(FilesTest, KeepsWritersOutWhileItReads) {
  const std::string path = Put("text");
  const auto can_write = [&] {
    return UniqueFd(open(path.c_str(), O_WRONLY | O_NONBLOCK)).valid();
  };
  {
    const InputFile file = InputFile::Open(path).value();
    EXPECT_FALSE(file.has_writer());
    EXPECT_FALSE(can_write());
  }
  EXPECT_TRUE(can_write());
  const UniqueFd kept = InputFile::Open(path).value().Release();
  EXPECT_TRUE(can_write());
}

TEST_F(FilesTest, ReportsEachTensorOnceItIsAllocated) {
  std::vector<int64_t> sizes;
  const TensorAllocator allocator(pool, Sharing::kPrivate,
                                  [&](int64_t size) { sizes.push_back(size); });
  for (const std::string& contents :
       {Npy(Dict("'|u1'", "(3,)"), "abc"),
        Safetensors(Object({Entry("a", 0, 1), Entry("b", 1, 3)}), "abc")}) {
    ASSERT_THAT(ReadTensorFile(Put(contents), allocator), IsOk());
  }
  EXPECT_THAT(sizes, ElementsAre(3, 1, 2));
}

TEST_F(FilesTest, AFilePastTheBudgetLeavesNothingAllocated) {
  const MemoryPool small(4096);
  const std::string path = Put(Safetensors(
      Object({Entry("a", 0, 1), Entry("b", 1, 5000)}), std::string(5000, 'x')));
  EXPECT_THAT(ReadTensorFile(path, small),
              StatusIs(StatusCode::kResourceExhausted, "tensor \"b\""));
  EXPECT_EQ(small.bytes_in_use(), 0);
}

TEST_F(FilesTest, AnUnchosenTensorIsNeitherAllocatedNorRead) {
  const auto contents = [](const std::string& data) {
    return Safetensors(Object({Entry("a", 0, 1), Entry("skipped", 1, 9001),
                               Entry("c", 9001, 9003)}),
                       data);
  };
  const std::string path = Put(contents("a" + std::string(9000, 'b') + "cd"));
  const std::array<std::string, 1> patterns = {"?"};
  const Checkpoint::File chosen =
      Checkpoint::Survey({&path, 1}, patterns).value().files.at(0);
  std::vector<int64_t> sizes;
  const TensorAllocator allocator(pool, Sharing::kPrivate,
                                  [&](int64_t size) { sizes.push_back(size); });
  std::vector<NamedTensor> tensors;
  Fingerprint fingerprint;
  {
    const TensorFile file = chosen.Open().value();
    tensors = file.Read(chosen.entries, allocator).value();
    fingerprint = file.input().fingerprint();
  }
  ASSERT_EQ(tensors.size(), 2);
  EXPECT_EQ(tensors[1].name, "c");
  EXPECT_EQ(BytesOf(tensors[1].tensor), "cd");
  EXPECT_TRUE(FileMatches(Put(contents("a" + std::string(9000, 'x') + "cd")),
                          fingerprint));
  EXPECT_FALSE(FileMatches(Put(contents("a" + std::string(9000, 'b') + "cx")),
                           fingerprint));
  EXPECT_THAT(sizes, ElementsAre(1, 2));

  Put(Safetensors(Object({Entry("c", 0, 9003)}), std::string(9003, 'x')));
  EXPECT_THAT(chosen.Open(), StatusIs(StatusCode::kAborted, "changed"));
}

}  // namespace
}  // namespace gatherd
