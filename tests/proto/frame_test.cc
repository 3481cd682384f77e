#include "proto/wire/frame.h"

#include <algorithm>
#include <string>
#include <vector>

#include "gatherd/v1/gatherd.pb.h"
#include "gtest/gtest.h"
#include "tests/support/status_matchers.h"

namespace gatherd::wire {
namespace {

std::string Join(const Chunk& chunk) {
  std::string bytes;
  for (const auto& piece : chunk.pieces)
    bytes.append(reinterpret_cast<const char*>(piece.data()), piece.size());
  return bytes;
}

Slices CutEvery(size_t step, const std::string& bytes) {
  std::vector<grpc::Slice> slices(1);
  for (size_t at = 0; at < bytes.size(); at += step)
    slices.emplace_back(bytes.substr(at, step));
  return slices;
}

std::string SampleMessage() {
  v1::RunStreamRequest chunk_first;
  chunk_first.set_chunk("overwritten");
  v1::RunStreamRequest chunk;
  chunk.set_chunk(std::string(300, 'x'));
  v1::RunStreamRequest header;
  header.mutable_request()->set_lease("lease");
  header.set_more(true);
  const std::string unknown_fields =
      "\x3d"
      "1234"
      "\x41"
      "12345678";
  return chunk_first.SerializeAsString() + chunk.SerializeAsString() +
         unknown_fields + header.SerializeAsString();
}

TEST(FrameTest, EncodesValidProtobufWithoutCopyingAnOwnedPayload) {
  const Buffer large = MemoryPool(1 << 20).Allocate(5000).value();
  std::ranges::fill(large.bytes(), std::byte{'L'});
  const std::string small = "small";
  const std::vector<Buffer> chunk = {
      large, Buffer::Borrow(std::as_bytes(std::span(small)))};
  v1::RunStreamRequest header;
  header.set_more(true);

  std::vector<grpc::Slice> slices;
  ASSERT_TRUE(Encode(header, chunk).Dump(&slices).ok());
  EXPECT_EQ(static_cast<const void*>(slices.at(1).begin()), large.data());
  std::string bytes;
  for (const grpc::Slice& slice : slices)
    bytes.append(slice.begin(), slice.end());
  v1::RunStreamRequest parsed;
  ASSERT_TRUE(parsed.ParseFromString(bytes));
  EXPECT_TRUE(parsed.more());
  EXPECT_EQ(parsed.chunk(), std::string(5000, 'L') + small);
}

TEST(FrameTest, DecodesFieldsInAnyOrderAcrossAnyCuts) {
  for (const size_t step : {1, 2, 7, 1000}) {
    v1::RunStreamRequest header;
    const absl::StatusOr<Chunk> chunk =
        Decode(CutEvery(step, SampleMessage()), header);
    ASSERT_THAT(chunk, IsOk());
    EXPECT_EQ(Join(*chunk), std::string(300, 'x'));
    EXPECT_EQ(header.request().lease(), "lease");
    EXPECT_TRUE(header.more());
  }
}

TEST(FrameTest, ABatchIsProtobufAndComesApartAcrossAnyCuts) {
  const std::string payload(3000, 'p');
  const Buffer chunk = Buffer::Borrow(std::as_bytes(std::span(payload)));
  MessageWriter writer;
  v1::RunStreamRequest header;
  for (int64_t size = 0; size <= 3000; size += 1500) {
    header.set_id(size);
    writer.AddToBatch(header, std::vector{chunk.Part(0, size)});
  }
  const int64_t size = writer.size();
  grpc::ByteBuffer message = writer.Finish();
  std::string bytes;
  for (const grpc::Slice& slice : TakeSlices(message))
    bytes.append(slice.begin(), slice.end());
  EXPECT_EQ(std::ssize(bytes), size);
  v1::RunManyRequest parsed;
  ASSERT_TRUE(parsed.ParseFromString(bytes));
  ASSERT_EQ(parsed.messages_size(), 3);

  for (const size_t step : {1, 7, 10000}) {
    BatchReader batch(CutEvery(step, bytes));
    for (const v1::RunStreamRequest& expected : parsed.messages()) {
      EXPECT_EQ(Join(Decode(batch.Next().value_or(Slices()), header).value()),
                expected.chunk());
      EXPECT_EQ(header.id(), expected.chunk().size());
    }
    EXPECT_FALSE(batch.Next());
    EXPECT_THAT(batch.status(), IsOk());
  }
  BatchReader truncated(CutEvery(7, bytes.substr(0, 100)));
  while (truncated.Next()) {
  }
  EXPECT_THAT(truncated.status(),
              StatusIs(absl::StatusCode::kInvalidArgument, "batch"));
}

TEST(FrameTest, AcceptsATruncatedMessageExactlyWhenProtobufDoes) {
  const std::string whole = SampleMessage();
  for (size_t size = 0; size <= whole.size(); ++size) {
    v1::RunStreamRequest reference;
    const bool valid = reference.ParseFromString(whole.substr(0, size));
    v1::RunStreamRequest header;
    const absl::StatusOr<Chunk> chunk =
        Decode(CutEvery(3, whole.substr(0, size)), header);
    ASSERT_EQ(chunk.ok(), valid) << size;
    EXPECT_TRUE(!valid || Join(*chunk) == reference.chunk()) << size;
  }
}

}  // namespace
}  // namespace gatherd::wire
