#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <string>
#include <vector>

#include "base/unique_fd.h"
#include "files/tensor_writer.h"
#include "tests/files/fixture.h"

namespace gatherd {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

std::string Contents(const std::string& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

absl::Status Write(const std::string& path, const NamedTensor& named) {
  TensorWriter writer(path, path.ends_with(".safetensors")
                                ? Format::kSafetensors
                                : Format::kNpy);
  const NamedType type{named.name, named.tensor.type};
  GATHERD_RETURN_IF_ERROR(writer.Open());
  GATHERD_RETURN_IF_ERROR(writer.Start({&type, 1}, named.convention));
  GATHERD_RETURN_IF_ERROR(writer.Append(named.tensor.buffer.bytes()));
  return writer.Commit();
}

TEST_F(FilesTest, AWriterStartsAgainAndCommitsOnlyAllTheBytes) {
  const std::string path = Put("old");
  const Tensor tensor = Pattern(DType::kInt8, {4});
  const std::vector<NamedType> before{{"long name", {DType::kInt8, {1000}}}};
  const std::vector<NamedType> after{{"t", tensor.type}};
  TensorWriter writer(path, Format::kSafetensors);
  ASSERT_THAT(writer.Open(), IsOk());
  ASSERT_THAT(writer.Start(before, Convention::kNumpy), IsOk());
  ASSERT_THAT(writer.Append(Pattern(DType::kInt8, {999}).buffer.bytes()),
              IsOk());
  EXPECT_THAT(writer.Commit(), StatusIs(StatusCode::kDataLoss, "999 came"));
  EXPECT_EQ(Contents(path), "old");

  ASSERT_THAT(writer.Start(after, Convention::kNumpy), IsOk());
  ASSERT_THAT(writer.Append(tensor.buffer.bytes().first(1)), IsOk());
  ASSERT_THAT(writer.Append(tensor.buffer.bytes().subspan(1)), IsOk());
  ASSERT_THAT(writer.Commit(), IsOk());
  EXPECT_EQ(BytesOf(ReadSoleTensor(path, pool).value().tensor),
            BytesOf(tensor));
}

TEST_F(FilesTest, WritesEachDtypeFaithfullyOrNamesTheFormatThatCan) {
  std::vector<std::string> refused;
  for (int number = 1; const auto dtype = DTypeNumbered(number); ++number) {
    for (const auto& [name, other] :
         {std::pair{"t.npy", ".safetensors file instead"},
          {"t.safetensors", ".npy file instead"}}) {
      for (const Shape& shape : std::vector<Shape>{{3, 5}, {}, {0}}) {
        const Tensor tensor = Pattern(*dtype, shape);
        const absl::Status status = Write(directory / name, {"t", tensor});
        if (!status.ok()) {
          EXPECT_THAT(status, StatusIs(StatusCode::kInvalidArgument, other));
          refused.push_back(absl::StrCat(NameOf(*dtype), " ", name));
          break;
        }
        const NamedTensor read =
            ReadTensorFile(directory / name, pool).value().at(0);
        EXPECT_EQ(read.name, "t");
        EXPECT_EQ(read.tensor.type, tensor.type);
        EXPECT_EQ(BytesOf(read.tensor), BytesOf(tensor));
      }
    }
  }
  EXPECT_THAT(refused,
              ElementsAre("bfloat16 t.npy", "complex128 t.safetensors",
                          "float8_e4m3fn t.npy", "float8_e5m2 t.npy",
                          "float8_e4m3fnuz t.npy", "float8_e5m2fnuz t.npy",
                          "float8_e8m0fnu t.npy"));
  EXPECT_THAT(Write(directory / "u.safetensors",
                    {"__metadata__", Pattern(DType::kInt8, {})}),
              StatusIs(StatusCode::kInvalidArgument, "named __metadata__"));
  EXPECT_EQ(FileCount(), 2);
}

TEST_F(FilesTest, WritesALargeFileWhole) {
  const Tensor tensor = Pattern(DType::kUint8, {9'000'001});
  const std::string path = directory / "t.npy";
  ASSERT_THAT(Write(path, {"t", tensor}), IsOk());
  EXPECT_TRUE(BytesOf(ReadSoleTensor(path, pool).value().tensor) ==
              BytesOf(tensor));
}

TEST_F(FilesTest, ReplacingAFileKeepsItsModeAndTheLinksToIt) {
  const std::string path = Put("old");
  fs::permissions(path, fs::perms::owner_all);
  fs::create_symlink("file", directory / "link");
  ASSERT_THAT(Write(directory / "link", {"t", Pattern(DType::kInt8, {2})}),
              IsOk());
  EXPECT_TRUE(fs::is_symlink(directory / "link"));
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::file_size(path), 128 + 2);
}

TEST_F(FilesTest, WritesIntoAFifoAndAnOpenDescriptor) {
  const Tensor tensor = Pattern(DType::kInt8, {2});
  const std::string fifo = directory / "fifo";
  ASSERT_EQ(mkfifo(fifo.c_str(), 0600), 0);
  const UniqueFd reader(open(fifo.c_str(), O_RDONLY | O_NONBLOCK));
  ASSERT_THAT(Write(fifo, {"t", tensor}), IsOk());
  std::array<char, 256> received{};
  EXPECT_EQ(read(reader.get(), received.data(), received.size()), 128 + 2);

  const std::string path = Put("log ");
  const UniqueFd log(open(path.c_str(), O_WRONLY));
  ASSERT_THAT(Write(absl::StrCat("/dev/fd/", log.get()), {"t", tensor}),
              IsOk());
  EXPECT_EQ(Contents(path), "log " + std::string(received.data(), 128 + 2));
}

TEST_F(FilesTest, AWriteThatFailsOrIsKilledLeavesOnlyTheOldFile) {
  const std::string path = Put("old");
  const Tensor tensor = Pattern(DType::kInt8, {100'000});
  const auto write_past_size_limit = [&](sighandler_t on_limit) {
    const rlimit limit{50'000, 50'000};
    setrlimit(RLIMIT_FSIZE, &limit);
    std::signal(SIGXFSZ, on_limit);
    _exit(Write(path, {"t", tensor}).ok() ? 0 : 1);
  };
  EXPECT_EXIT(write_past_size_limit(SIG_IGN), testing::ExitedWithCode(1), "");
  EXPECT_EXIT(write_past_size_limit([](int) { std::raise(SIGKILL); }),
              testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(Contents(path), "old");
  EXPECT_EQ(FileCount(), 1);

  EXPECT_THAT(Write(directory / "absent" / "t.npy", {"t", tensor}),
              StatusIs(StatusCode::kNotFound, "t.npy: cannot write it"));
}

}  // namespace
}  // namespace gatherd
