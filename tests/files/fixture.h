// Builds the bytes of tensor files, and gives each test a folder for them.

#ifndef GATHERD_TESTS_FILES_FIXTURE_H_
#define GATHERD_TESTS_FILES_FIXTURE_H_

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <initializer_list>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/random_id.h"
#include "gtest/gtest.h"
#include "tests/support/read_file.h"
#include "tests/support/status_matchers.h"

namespace gatherd {

namespace fs = std::filesystem;

inline std::string LittleEndian(uint64_t number, size_t bytes) {
  return {reinterpret_cast<const char*>(&number), bytes};
}

inline std::string Npy(const std::string& header, const std::string& data = "",
                       int version = 1) {
  return absl::StrCat("\x93NUMPY", LittleEndian(version, 2),
                      LittleEndian(header.size(), version == 1 ? 2 : 4), header,
                      data);
}

inline std::string Dict(const std::string& descr, const std::string& shape,
                        const std::string& fortran_order = "False") {
  return absl::StrCat("{'descr': ", descr, ", 'fortran_order': ", fortran_order,
                      ", 'shape': ", shape, ", }\n");
}

inline std::string Safetensors(const std::string& json,
                               const std::string& data = "") {
  return LittleEndian(json.size(), 8) + json + data;
}

// The entry of a uint8 vector.
inline std::string Entry(const std::string& name, int64_t begin, int64_t end) {
  return absl::StrCat("\"", name, R"(":{"dtype":"U8","shape":[)", end - begin,
                      R"(],"data_offsets":[)", begin, ",", end, "]}");
}

inline std::string Object(std::initializer_list<std::string> members) {
  return absl::StrCat("{", absl::StrJoin(members, ","), "}");
}

inline std::string BytesOf(const Tensor& tensor) {
  return {tensor.values<char>().begin(), tensor.values<char>().end()};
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
      EXPECT_THAT(
          std::string(ReadTensorFile(path, pool).status().message()),
          AllOf(testing::StartsWith(path + ": "), testing::HasSubstr(cause)));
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

}  // namespace gatherd

#endif  // GATHERD_TESTS_FILES_FIXTURE_H_
