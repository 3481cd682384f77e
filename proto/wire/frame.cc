#include "proto/wire/frame.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "gatherd/v1/gatherd.pb.h"
#include "proto/wire/field_reader.h"

namespace gatherd::wire {
namespace {

using Bytes = FieldReader::Bytes;

constexpr int kChunkField = v1::RunStreamRequest::kChunkFieldNumber;
static_assert(kChunkField == int{v1::RunStreamResponse::kChunkFieldNumber});
constexpr uint64_t kChunkTag = kChunkField << 3 | kLengthDelimited;

// Copying this little is cheaper than a reference-counted slice.
constexpr int64_t kSmallestReferenced = 2048;

void AppendVarint(uint64_t value, std::string& out) {
  for (; value >= 0x80; value >>= 7)
    out.push_back(static_cast<char>(value | 0x80));
  out.push_back(static_cast<char>(value));
}

void AppendBytes(Bytes bytes, std::string& out) {
  out.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}

grpc::Slice Reference(const Buffer& buffer) {
  return {buffer.data(), buffer.bytes().size(),
          [](void* kept) { delete static_cast<Buffer*>(kept); },
          new Buffer(buffer)};
}

// Moves one field to `chunk` or to `rest`. Returns whether it was well formed.
bool SortField(FieldReader& reader, Chunk& chunk, std::string& rest) {
  const std::optional<Field> field = reader.Next();
  if (!field) return false;
  if (field->tag == kChunkTag) {
    chunk.pieces.clear();  // In protobuf the last occurrence wins.
    return reader.Read(field->size,
                       [&](Bytes piece) { chunk.pieces.push_back(piece); });
  }
  AppendVarint(field->tag, rest);
  if (field->type() == kVarint) AppendVarint(field->value, rest);
  if (field->type() == kLengthDelimited) AppendVarint(field->size, rest);
  return reader.Read(field->size,
                     [&](Bytes piece) { AppendBytes(piece, rest); });
}

}  // namespace

void MessageWriter::AddBytes(int number, std::span<const Buffer> parts) {
  int64_t size = 0;
  for (const Buffer& part : parts) size += part.size();
  AddHeader(number, size);
  for (const Buffer& part : parts) {
    if (part.size() < kSmallestReferenced) {
      AppendBytes(part.bytes(), tail_);
    } else {
      // gRPC may hold a slice after its call has been cancelled.
      AddSlice(part.owns_bytes() ? Reference(part)
                                 : grpc::Slice(part.data(), part.size()));
    }
  }
}

void MessageWriter::AddMessage(int number, const MessageWriter& message) {
  uint64_t size = message.tail_.size();
  for (const grpc::Slice& slice : message.slices_) size += slice.size();
  AddHeader(number, size);
  for (const grpc::Slice& slice : message.slices_) AddSlice(slice);
  tail_ += message.tail_;
}

grpc::ByteBuffer MessageWriter::Finish() {
  if (!tail_.empty() || slices_.empty()) slices_.emplace_back(tail_);
  return {slices_.data(), slices_.size()};
}

void MessageWriter::AddHeader(int number, uint64_t size) {
  AppendVarint(static_cast<uint64_t>(number) << 3 | kLengthDelimited, tail_);
  AppendVarint(size, tail_);
}

void MessageWriter::AddSlice(grpc::Slice slice) {
  if (!tail_.empty()) slices_.emplace_back(std::exchange(tail_, {}));
  slices_.push_back(std::move(slice));
}

grpc::ByteBuffer Encode(const google::protobuf::MessageLite& header,
                        std::span<const Buffer> chunk) {
  return Encode(header.SerializeAsString(), chunk);
}

grpc::ByteBuffer Encode(std::string serialised_header,
                        std::span<const Buffer> chunk) {
  MessageWriter writer(std::move(serialised_header));
  if (std::ranges::any_of(chunk, &Buffer::size))
    writer.AddBytes(kChunkField, chunk);
  return writer.Finish();
}

absl::Status MalformedError(const google::protobuf::MessageLite& expected) {
  return absl::InvalidArgumentError(
      absl::StrCat("the message is not a valid ", expected.GetTypeName()));
}

absl::StatusOr<Chunk> Decode(const grpc::ByteBuffer& message,
                             google::protobuf::MessageLite& header) {
  Chunk chunk;
  std::string rest;
  bool valid = message.Dump(&chunk.slices).ok();
  for (FieldReader reader(chunk.slices); valid && !reader.AtEnd();)
    valid = SortField(reader, chunk, rest);
  if (!valid || !header.ParseFromString(rest)) return MalformedError(header);
  return chunk;
}

}  // namespace gatherd::wire
