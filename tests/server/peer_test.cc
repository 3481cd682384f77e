#include "server/access/peer.h"

#include <unistd.h>

#include <memory>

#include "base/socket.h"
#include "gtest/gtest.h"
#include "server/access/listener.h"

namespace gatherd {
namespace {

class PeerTest : public testing::Test {
 protected:
  void SetUp() override {
    const int listening = listener_->sockets().front().get();
    IpAddress address;
    socklen_t size = sizeof(address);
    ASSERT_EQ(getsockname(listening, &address.any, &size), 0);
    ASSERT_EQ(connect(client_.get(), &address.any, size), 0);
    while (!accepted_.valid()) accepted_ = Accept(listening);
  }

  const std::unique_ptr<Listener> listener_ =
      Listener::Open(Endpoint::Parse("127.0.0.1:0").value(), "").value();
  UniqueFd client_{socket(AF_INET, SOCK_STREAM, 0)};
  UniqueFd accepted_;
};

TEST_F(PeerTest, AnOpenSocketHasItsUser) {
  EXPECT_EQ(UserOfPeer(accepted_.get()).value(), geteuid());
}

// The kernel would say that it is root's.
TEST_F(PeerTest, AClosedSocketHasNone) {
  client_ = {};
  EXPECT_TRUE(absl::IsNotFound(UserOfPeer(accepted_.get()).status()));
}

TEST_F(PeerTest, NorHasOneThatWasReset) {
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  setsockopt(client_.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof(at_once));
  client_ = {};
  EXPECT_TRUE(absl::IsNotFound(UserOfPeer(accepted_.get()).status()));
}

}  // namespace
}  // namespace gatherd
