#include <array>
#include <numeric>
#include <string>
#include <vector>

#include "files/fortran_order.h"
#include "tests/files/fixture.h"

namespace gatherd {
namespace {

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
      ASSERT_THAT(
          ReadFortranOrder(file, {.name = "", .bytes = {3, file.size()}},
                           actual, scratch, kTileBytes),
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

}  // namespace
}  // namespace gatherd
