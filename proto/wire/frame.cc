#include "proto/wire/frame.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "gatherd/v1/gatherd.pb.h"

namespace gatherd::wire {
namespace {

using Bytes = std::span<const std::byte>;

enum WireType : uint8_t {
  kVarint = 0,
  kFixed64 = 1,
  kLengthDelimited = 2,
  kFixed32 = 5
};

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

// Reads across slices, which gRPC cuts anywhere.
class Reader {
 public:
  explicit Reader(std::span<const grpc::Slice> slices) : slices_(slices) {}

  bool AtEnd() {
    for (; current_.empty() && !slices_.empty(); slices_ = slices_.subspan(1)) {
      current_ =
          std::as_bytes(std::span(slices_[0].begin(), slices_[0].size()));
    }
    return current_.empty();
  }

  // Passes the next `size` bytes to `sink`, if there are that many.
  bool Read(uint64_t size, absl::FunctionRef<void(Bytes)> sink) {
    while (size > 0 && !AtEnd()) {
      const Bytes piece =
          current_.first(std::min<uint64_t>(size, current_.size()));
      sink(piece);
      current_ = current_.subspan(piece.size());
      size -= piece.size();
    }
    return size == 0;
  }

  // Like protobuf, takes no more bytes than `bits` bits need.
  std::optional<uint64_t> ReadVarint(int bits) {
    uint64_t value = 0;
    for (int shift = 0; shift < bits && !AtEnd(); shift += 7) {
      const auto byte = std::to_integer<uint64_t>(current_[0]);
      current_ = current_.subspan(1);
      value |= (byte & 0x7F) << shift;
      if (byte < 0x80) return value;
    }
    return std::nullopt;
  }

 private:
  std::span<const grpc::Slice> slices_;
  Bytes current_;
};

// Moves one field to `chunk` or to `rest`. Returns whether it was well formed.
bool SortField(Reader& reader, Chunk& chunk, std::string& rest) {
  // Protobuf drops a tag's excess bits, and may then see the chunk field in it.
  const std::optional<uint32_t> tag = reader.ReadVarint(32);
  if (!tag) return false;
  const uint64_t type = *tag & 7;
  const auto keep = [&](Bytes piece) { AppendBytes(piece, rest); };
  if (type == kFixed64 || type == kFixed32) {
    AppendVarint(*tag, rest);
    return reader.Read(type == kFixed64 ? 8 : 4, keep);
  }
  const std::optional<uint64_t> number =
      reader.ReadVarint(type == kVarint ? 64 : 32);
  if (!number || (type != kVarint && type != kLengthDelimited)) return false;
  if (*tag == kChunkTag) {
    chunk.pieces.clear();  // In protobuf the last occurrence wins.
    return reader.Read(*number,
                       [&](Bytes piece) { chunk.pieces.push_back(piece); });
  }
  AppendVarint(*tag, rest);
  AppendVarint(*number, rest);
  return type == kVarint || reader.Read(*number, keep);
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

absl::StatusOr<Chunk> Decode(const grpc::ByteBuffer& message,
                             google::protobuf::MessageLite& header) {
  Chunk chunk;
  std::string rest;
  bool valid = message.Dump(&chunk.slices).ok();
  for (Reader reader(chunk.slices); valid && !reader.AtEnd();)
    valid = SortField(reader, chunk, rest);
  if (!valid || !header.ParseFromString(rest)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the message is not a valid ", header.GetTypeName()));
  }
  return chunk;
}

}  // namespace gatherd::wire
