#include "server/async/fair_queue.h"

#include <string>

#include "gtest/gtest.h"

namespace gatherd {
namespace {

// A client is a letter, whose items are that letter too.
void PushEach(const std::string& letters, FairQueue<char>& queue) {
  for (const char letter : letters) queue.Push(letter, letter);
}

std::string PopAll(FairQueue<char>& queue) {
  std::string order;
  while (!queue.empty()) order += queue.Pop();
  return order;
}

TEST(FairQueueTest, ClientsTakeTurns) {
  FairQueue<char> queue;
  PushEach("aaaabbc", queue);
  EXPECT_EQ(PopAll(queue), "abcabaa");
}

TEST(FairQueueTest, ALatecomerNeitherWaitsForABacklogNorMakesUpForLostTime) {
  FairQueue<char> queue;
  PushEach("aaaaaa", queue);
  for (int n = 0; n < 3; ++n) queue.Pop();
  PushEach("bbbb", queue);
  EXPECT_EQ(PopAll(queue), "abababb");
}

TEST(FairQueueTest, AnItemCanJumpTheQueueOrLeaveIt) {
  FairQueue<char> queue;
  PushEach("abc", queue);
  queue.PushFirst('x');
  EXPECT_TRUE(queue.Remove('b'));
  EXPECT_FALSE(queue.Remove('b'));
  EXPECT_EQ(PopAll(queue), "xac");
}

}  // namespace
}  // namespace gatherd
