#include "files/safetensors.h"

#include <string>
#include <vector>

#include "tests/files/fixture.h"

namespace gatherd {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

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
      {one(R"("dtype":"F4","shape":[0],"data_offsets":[0,0])"), "are packed"},
      {one(R"("dtype":"F4","shape":[3],"data_offsets":[0,1])"), "do not take"},
      {one(R"("dtype":"Q","shape":[],"data_offsets":[0,0])"), "\"Q\" is not"},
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

}  // namespace
}  // namespace gatherd
