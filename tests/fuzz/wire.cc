// wire::Decode, on a message cut into slices, against protobuf's own parser.

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "gatherd/v1/gatherd.pb.h"
#include "google/protobuf/unknown_field_set.h"
#include "proto/wire/frame.h"
#include "tests/fuzz/target.h"

namespace gatherd::fuzz {
namespace {

// Each slice has an allocation of its own, so that a read past it is seen. The
// cuts follow from the bytes, which keeps the corpus plain protobuf.
wire::Slices Cut(std::string_view bytes) {
  std::minstd_rand random(std::hash<std::string_view>()(bytes));
  const size_t longest = size_t{1} << random() % 12;
  std::vector<grpc::Slice> slices(1);
  while (!bytes.empty()) {
    const size_t size = std::min(random() % (longest + 1), bytes.size());
    slices.emplace_back(std::memcpy(std::malloc(size), bytes.data(), size),
                        size, std::free);
    bytes.remove_prefix(size);
  }
  return slices;
}

bool HasGroup(const google::protobuf::UnknownFieldSet& fields) {
  for (int n = 0; n < fields.field_count(); ++n) {
    if (fields.field(n).type() == google::protobuf::UnknownField::TYPE_GROUP)
      return true;
  }
  return false;
}

template <typename Message>
void Check(const std::string& bytes) {
  Message expected;
  // Decode refuses groups, which no proto3 schema can produce.
  const bool valid =
      expected.ParseFromString(bytes) &&
      !HasGroup(Message::GetReflection()->GetUnknownFields(expected));
  Message header;
  const absl::StatusOr<wire::Chunk> chunk = wire::Decode(Cut(bytes), header);
  Require(chunk.ok() == valid);
  if (!valid) return;

  std::string payload;
  for (const auto& piece : chunk->pieces)
    payload.append(reinterpret_cast<const char*>(piece.data()), piece.size());
  Require(payload == expected.chunk());
  expected.clear_chunk();
  Require(header.SerializeAsString() == expected.SerializeAsString());
}

}  // namespace
}  // namespace gatherd::fuzz

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string bytes(data, data + size);
  gatherd::fuzz::Check<gatherd::v1::RunStreamRequest>(bytes);
  gatherd::fuzz::Check<gatherd::v1::RunStreamResponse>(bytes);
  return 0;
}
