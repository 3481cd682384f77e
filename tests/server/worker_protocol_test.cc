#include <string>

#include "gtest/gtest.h"
#include "server/worker/protocol.h"
#include "tests/support/status_matchers.h"

namespace gatherd::worker {
namespace {

TEST(WorkerProtocolTest, EitherSideRefusesAnotherVersion) {
  Command command;
  Reply reply;
  command.set_version(kVersion);
  reply.set_version(kVersion);
  EXPECT_THAT(ParseCommand(command.SerializeAsString()), IsOk());
  EXPECT_THAT(ParseReply(reply.SerializeAsString()), IsOk());

  command.set_version(kVersion + 1);
  reply.set_version(kVersion + 1);
  const auto refused =
      StatusIs(absl::StatusCode::kFailedPrecondition, "different releases");
  EXPECT_THAT(ParseCommand(command.SerializeAsString()), refused);
  EXPECT_THAT(ParseReply(reply.SerializeAsString()), refused);
  EXPECT_THAT(ParseReply(std::string(32, '\0')), refused);
}

}  // namespace
}  // namespace gatherd::worker
