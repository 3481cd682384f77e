#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <initializer_list>
#include <iterator>
#include <numeric>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/random_id.h"
#include "base/status.h"
#include "base/unique_fd.h"
#include "files/fortran_order.h"
#include "files/input_file.h"
#include "files/npy.h"
#include "files/tensor_file.h"
#include "files/tensor_writer.h"
#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"

namespace gatherd {
namespace {

namespace fs = std::filesystem;
using absl::StatusCode;
using testing::ElementsAre;
using testing::HasSubstr;

std::string LittleEndian(uint64_t number, size_t bytes) {
  return {reinterpret_cast<const char*>(&number), bytes};
}

std::string Npy(const std::string& header, const std::string& data = "",
                int version = 1) {
  return absl::StrCat("\x93NUMPY", LittleEndian(version, 2),
                      LittleEndian(header.size(), version == 1 ? 2 : 4), header,
                      data);
}

std::string Dict(const std::string& descr, const std::string& shape,
                 const std::string& fortran_order = "False") {
  return absl::StrCat("{'descr': ", descr, ", 'fortran_order': ", fortran_order,
                      ", 'shape': ", shape, ", }\n");
}

std::string Safetensors(const std::string& json, const std::string& data = "") {
  return LittleEndian(json.size(), 8) + json + data;
}

// The entry of a uint8 vector.
std::string Entry(const std::string& name, int64_t begin, int64_t end) {
  return absl::StrCat("\"", name, R"(":{"dtype":"U8","shape":[)", end - begin,
                      R"(],"data_offsets":[)", begin, ",", end, "]}");
}

std::string Object(std::initializer_list<std::string> members) {
  return absl::StrCat("{", absl::StrJoin(members, ","), "}");
}

std::string BytesOf(const Tensor& tensor) {
  return {tensor.values<char>().begin(), tensor.values<char>().end()};
}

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

class FilesTest : public testing::Test {
 protected:
  FilesTest() { fs::create_directory(directory); }
  ~FilesTest() override { fs::remove_all(directory); }

  std::string Put(const std::string& contents,
                  const std::string& name = "file") const {
    std::ofstream(directory / name) << contents;
    return directory / name;
  }

  // Each of the contents is refused with the path, and then the cause.
  void ExpectRefused(
      const std::vector<std::pair<std::string, std::string>>& cases) const {
    for (const auto& [contents, cause] : cases) {
      const std::string path = Put(contents);
      EXPECT_THAT(std::string(ReadTensorFile(path, pool).status().message()),
                  AllOf(testing::StartsWith(path + ": "), HasSubstr(cause)));
    }
    EXPECT_EQ(pool.bytes_allocated(), 0);
  }

  // Neighbouring bytes differ, with a period that is no width's multiple.
  Tensor Pattern(DType dtype, const Shape& shape) const {
    Tensor tensor = Tensor::Allocate({dtype, shape}, pool).value();
    for (int i = 0; uint8_t& byte : tensor.values<uint8_t>()) byte = i++ % 251;
    return tensor;
  }

  int64_t FileCount() const {
    return std::distance(fs::directory_iterator(directory), {});
  }

  const fs::path directory = fs::path(testing::TempDir()) / RandomId();
  const MemoryPool pool{64 << 20};
};

TEST_F(FilesTest, ReadsEveryNpyVersionAndSpelling) {
  for (const std::string& contents : {
           Npy(Dict("'|u1'", "(2, 3)"), "abcdef", 1),
           Npy(Dict("'|u1'", "(2, 3)"), "abcdef", 2),
           Npy(Dict("'|u1'", "(2, 3)"), "abcdef", 3),
           Npy(Dict("u'>u1'", "(2L, 3L)"), "abcdef"),
           Npy(Dict("'u1'", "(2, 3,)", "True"), "adbecf"),
           Npy(R"({"shape":(2,3),"fortran_order":False,"descr":"=u1"})",
               "abcdef"),
       }) {
    const Tensor tensor = ReadSoleTensor(Put(contents), pool).value().tensor;
    EXPECT_EQ(tensor.type, (TensorType{DType::kUint8, {2, 3}}));
    EXPECT_EQ(BytesOf(tensor), "abcdef");
  }
}

TEST_F(FilesTest, SwapsEachComponentOfABigEndianElement) {
  for (const auto& [descr, shape, expected] :
       std::to_array<std::array<std::string, 3>>({
           {"'>f2'", "(8,)", "1032547698badcfe"},
           {"'>i4'", "(4,)", "32107654ba98fedc"},
           {"'>c8'", "(2,)", "32107654ba98fedc"},
           {"'>f8'", "(2,)", "76543210fedcba98"},
           {"'>c16'", "()", "76543210fedcba98"},
       })) {
    const std::string path = Put(Npy(Dict(descr, shape), "0123456789abcdef"));
    EXPECT_EQ(BytesOf(ReadSoleTensor(path, pool).value().tensor), expected)
        << descr;
  }
}

// The elements with the first axis varying fastest.
std::string InFortranOrder(const Tensor& tensor) {
  const Shape reversed(tensor.shape().rbegin(), tensor.shape().rend());
  const Dims strides = RowMajorStrides(tensor.shape());
  const int64_t width = WidthOf(tensor.dtype());
  const std::string bytes = BytesOf(tensor);
  std::string result;
  for (int64_t i = 0; i < ElementCount(reversed); ++i) {
    const Dims position = Unravel(i, reversed);
    const int64_t element = std::inner_product(strides.begin(), strides.end(),
                                               position.rbegin(), int64_t{0});
    result.append(bytes, element * width, width);
  }
  return result;
}

TEST_F(FilesTest, ConvertsFortranOrderWithinOneTileOfMemory) {
  constexpr int64_t kTileBytes = 4096;
  const MemoryPool scratch(kTileBytes);
  for (const DType dtype : {DType::kInt8, DType::kInt16, DType::kInt32,
                            DType::kInt64, DType::kComplex128}) {
    for (const Shape& shape : std::vector<Shape>{{},
                                                 {7},
                                                 {3, 0, 2},
                                                 {1, 9, 1},
                                                 {3, 3001},
                                                 {3001, 3},
                                                 {131, 67},
                                                 {5, 1, 7, 3, 70, 1}}) {
      const Tensor expected = Pattern(dtype, shape);
      const Tensor actual = Tensor::Allocate(expected.type, pool).value();
      const InputFile file =
          InputFile::Open(Put("odd" + InFortranOrder(expected))).value();
      ASSERT_THAT(ReadFortranOrder(file, 3, actual, scratch, kTileBytes),
                  IsOk());
      EXPECT_TRUE(BytesOf(actual) == BytesOf(expected))
          << NameOf(dtype) << FormatShape(shape);
    }
  }
}

TEST_F(FilesTest, RefusesAnNpyDtypeByName) {
  ExpectRefused({
      {Npy(Dict("'|O'", "()")), "object"},
      {Npy(Dict("'<U5'", "()")), "string"},
      {Npy(Dict("'|S5'", "()")), "string"},
      {Npy(Dict("'<M8[ns]'", "()")), "datetime64"},
      {Npy(Dict("'<m8[s]'", "()")), "timedelta64"},
      {Npy(Dict("'<f16'", "()")), "is longdouble"},
      {Npy(Dict("'<c32'", "()")), "is clongdouble"},
      {Npy(Dict("[('a', '<i4')]", "()")), "structured"},
      {Npy(Dict("'<V2'", "()")), "save those as .safetensors"},
      {Npy(Dict("'<f1'", "()")), "save those as .safetensors"},
      {Npy(Dict("''", "()")), "unknown"},
  });
}

TEST_F(FilesTest, RefusesABadNpyBeforeAllocating) {
  const std::string pair = Dict("'|u1'", "(2,)");
  ExpectRefused({
      {Npy(pair, "a"), "truncated: the data takes 2 bytes, but only 1"},
      {Npy(pair, "abcde"), "3 bytes follow"},
      {Npy(pair, "ab", 4), "version 4.0"},
      {Npy(pair + "x", "ab"), "expected its end"},
      {Npy(std::string(2 << 20, ' '), "", 2), "the limit is 1048576"},
      {Npy(Dict("'|u1'", "(1000000000000,)")), "truncated"},
      {Npy(Dict("'<f8'", "(4294967296, 4294967296)")), "overflows"},
      {Npy(Dict("'|u1'", "(9223372036854775808,)")), "a 64-bit integer"},
      {Npy(Dict("'|u1'", "(-1,)")), "negative"},
      {Npy(Dict("'|u1'", FormatShape(Shape(65, 1))), "a"), "65 dims"},
      {Npy(Dict("'|u1'", "()", "1")), "True or False"},
      {Npy("{'descr': '|u1', 'shape': ()}", "a"), "lacks \"fortran_order\""},
      {Npy("{'shape': (), 'shape': ()}"), "repeats \"shape\""},
      {Npy("{'strides': ()}"), "unknown key \"strides\""},
      {Npy("{'descr"), "expected a string"},
  });
}

TEST_F(FilesTest, ReadsSafetensorsInTheOrderOfTheirBytes) {
  const std::string path = Put(Safetensors(
      R"({"a":{"data_offsets":[1,5],"note":{"shape":[[]]},"shape":[1,2],
               "dtype":"BF16"},
          "__metadata__":{"dtype":"x","shape":"y"},)" +
          Entry("none", 1, 1) + "," + Entry("caf\\u00e9", 0, 1) + "} ",
      "vwxyz"));
  const std::vector<NamedTensor> tensors =
      ReadTensorFile(path, {pool, Sharing::kShared}).value();
  ASSERT_EQ(tensors.size(), 3);
  EXPECT_EQ(tensors[0].name, "café");
  EXPECT_EQ(BytesOf(tensors[0].tensor), "v");
  EXPECT_THAT(tensors[1].tensor.shape(), ElementsAre(0));
  EXPECT_EQ(tensors[2].tensor.type, (TensorType{DType::kBfloat16, {1, 2}}));
  EXPECT_EQ(BytesOf(tensors[2].tensor), "wxyz");
  EXPECT_GE(tensors[2].tensor.buffer.fd(), 0);

  EXPECT_THAT(ReadTensorFile(Put(Safetensors(R"({"__metadata__":null})")), pool)
                  .value(),
              testing::IsEmpty());
}

TEST_F(FilesTest, RefusesABadSafetensorsBeforeAllocating) {
  const auto two = [](const std::string& first, const std::string& second) {
    return Safetensors(Object({first, second}), "abcd");
  };
  const auto one = [](const std::string& fields) {
    return Safetensors(R"({"a":{)" + fields + "}}");
  };
  ExpectRefused({
      {two(Entry("a", 0, 3), Entry("b", 2, 4)), "overlaps"},
      {two(Entry("a", 0, 1), Entry("b", 2, 4)), "hole"},
      {two(Entry("a", 0, 2), Entry("a", 2, 4)), "\"a\": the header repeats it"},
      {two(Entry("a", 0, 2), Entry("b", 2, 3)), "1 bytes follow"},
      {two(Entry("a", 0, 2), Entry("b", 2, int64_t{1} << 62)), "truncated"},
      {one(R"("dtype":"F32","shape":[2],"data_offsets":[0,4])"), "takes 8"},
      {one(R"("dtype":"F4","shape":[],"data_offsets":[0,0])"), "\"F4\" is not"},
      {one(R"("dtype":"U8","shape":[],"data_offsets":[1,0])"), "[begin, end]"},
      {one(R"("dtype":"U8","shape":[])"), "it needs"},
      {one(R"("shape":[],"shape":[])"), "repeats shape"},
      {one(absl::StrCat(R"("shape":[)", absl::StrJoin(Shape(65, 1), ","))),
       "more than 64 numbers"},
      {one(R"("shape":[-1])"), "shape takes integers"},
      {one(R"("shape":[1.5])"), "shape takes integers"},
      {one(R"("shape":[[1]])"), "shape takes integers"},
      {one(R"("shape":[9223372036854775808])"), "shape takes integers"},
      {one(R"("note":)" + std::string(100'000, '[')), "nested too deeply"},
      {Safetensors(R"({"a":1})"), "not a JSON object"},
      {Safetensors("{\"\xff\":{}}"), "not valid JSON"},
      {LittleEndian(100'000'001, 8) + "{}", "the limit is 100000000"},
  });
}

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
  const InputFile file = InputFile::Open(path).value();
  fs::last_write_time(path, {});
  EXPECT_THAT(ReadNpy(file, pool), StatusIs(StatusCode::kAborted, "changed"));
  fs::resize_file(path, file.size() - 1);
  EXPECT_THAT(ReadNpy(file, pool), StatusIs(StatusCode::kAborted, "changed"));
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

TEST_F(FilesTest, ASkippedTensorIsNeitherAllocatedNorRead) {
  const auto contents = [](const std::string& data) {
    return Safetensors(Object({Entry("a", 0, 1), Entry("skipped", 1, 9001),
                               Entry("c", 9001, 9003)}),
                       data);
  };
  const std::string path = Put(contents("a" + std::string(9000, 'b') + "cd"));
  Fingerprint fingerprint;
  const ReadOptions options{
      .fingerprint = &fingerprint,
      .skip = [](const std::string& name) { return name == "skipped"; }};
  std::vector<int64_t> sizes;
  const TensorAllocator allocator(pool, Sharing::kPrivate,
                                  [&](int64_t size) { sizes.push_back(size); });
  const auto tensors = ReadTensorFile(path, allocator, options).value();
  ASSERT_EQ(tensors.size(), 2);
  EXPECT_EQ(tensors[1].name, "c");
  EXPECT_EQ(BytesOf(tensors[1].tensor), "cd");
  EXPECT_TRUE(FileMatches(Put(contents("a" + std::string(9000, 'x') + "cd")),
                          fingerprint));
  EXPECT_FALSE(FileMatches(Put(contents("a" + std::string(9000, 'b') + "cx")),
                           fingerprint));

  const std::string npy = Put(Npy(Dict("'|u1'", "(3,)"), "abc"), "skipped.npy");
  EXPECT_THAT(ReadTensorFile(npy, allocator, options).value(),
              testing::IsEmpty());
  EXPECT_TRUE(FileMatches(npy, fingerprint));
  EXPECT_THAT(sizes, ElementsAre(1, 2));
}

TEST_F(FilesTest, APreambleKeepsTheOrderTheAlignmentAndTheConvention) {
  std::vector<NamedType> types{{"z", {DType::kInt16, {1}}},
                               {"a", {DType::kUint8, {3}}}};
  const std::string preamble =
      SafetensorsPreamble(types, Convention::kTorch, 4096).value();
  EXPECT_EQ(preamble.size(), 4096);
  const auto tensors = ReadTensorFile(Put(preamble + "vwxyz"), pool).value();
  ASSERT_EQ(tensors.size(), 2);
  EXPECT_EQ(tensors[1].name, "a");
  EXPECT_EQ(BytesOf(tensors[1].tensor), "xyz");
  EXPECT_EQ(tensors[1].convention, Convention::kTorch);

  types[0].name = "a";
  EXPECT_THAT(SafetensorsPreamble(types, Convention::kNumpy),
              StatusIs(StatusCode::kInvalidArgument, "two tensors are named"));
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
  EXPECT_THAT(refused, ElementsAre("bfloat16 t.npy", "complex128 t.safetensors",
                                   "float8_e4m3fn t.npy", "float8_e5m2 t.npy"));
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
