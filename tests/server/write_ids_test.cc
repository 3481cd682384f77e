#include "server/store/write_ids.h"

#include "gtest/gtest.h"

namespace gatherd {
namespace {

TEST(WriteIdsTest, AWritersLastNumberIsKeptForTheStatedTime) {
  WriteIds ids;
  const auto start = WriteIds::Clock::now();
  ids.Add({"writer", 5}, start);
  const auto end = start + WriteIds::kKeptFor;
  EXPECT_TRUE(ids.Contains({"writer", 5}, end).value());
  EXPECT_TRUE(ids.Contains({"writer", 4}, end).value());
  EXPECT_FALSE(ids.Contains({"writer", 6}, end).value());
  EXPECT_FALSE(ids.Contains({"another", 5}, end).value());
  EXPECT_FALSE(
      ids.Contains({"writer", 5}, end + std::chrono::minutes(1)).value());
}

}  // namespace
}  // namespace gatherd
