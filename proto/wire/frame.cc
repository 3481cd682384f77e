#include "proto/wire/frame.h"

#include <algorithm>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/copy.h"
#include "gatherd/v1/gatherd.pb.h"
#include "google/protobuf/io/coded_stream.h"

namespace gatherd::wire {
namespace {

using Bytes = FieldReader::Bytes;

constexpr int kChunkField = v1::RunStreamRequest::kChunkFieldNumber;
static_assert(kChunkField == int{v1::RunStreamResponse::kChunkFieldNumber});
constexpr uint64_t kChunkTag = kChunkField << 3 | kLengthDelimited;

constexpr int kBatchField = v1::RunManyRequest::kMessagesFieldNumber;
static_assert(kBatchField == int{v1::RunManyResponse::kMessagesFieldNumber});
constexpr uint64_t kBatchTag = kBatchField << 3 | kLengthDelimited;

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

int64_t TotalSize(std::span<const Buffer> parts) {
  int64_t size = 0;
  for (const Buffer& part : parts) size += part.size();
  return size;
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

MessageWriter::MessageWriter(Slices fields)
    : slices_(std::move(fields)), size_of_slices_(SizeOf(slices_)) {}

void MessageWriter::AddBytes(int number, std::span<const Buffer> parts) {
  AddHeader(number, TotalSize(parts));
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
  AddHeader(number, message.size());
  for (const grpc::Slice& slice : message.slices_) AddSlice(slice);
  tail_ += message.tail_;
}

void MessageWriter::AddToBatch(const google::protobuf::MessageLite& header,
                               std::span<const Buffer> chunk,
                               std::string_view encoded) {
  using google::protobuf::io::CodedOutputStream;
  const size_t header_size = header.ByteSizeLong();
  const int64_t chunk_size = TotalSize(chunk);
  const size_t chunk_field_size = CodedOutputStream::VarintSize64(kChunkTag) +
                                  CodedOutputStream::VarintSize64(chunk_size) +
                                  chunk_size;
  AddHeader(kBatchField, encoded.size() + header_size +
                             (chunk_size > 0 ? chunk_field_size : 0));
  tail_ += encoded;
  const size_t start = tail_.size();
  tail_.resize(start + header_size);
  std::ignore = header.SerializeWithCachedSizesToArray(
      reinterpret_cast<uint8_t*>(tail_.data() + start));
  if (chunk_size > 0) AddBytes(kChunkField, chunk);
}

grpc::ByteBuffer MessageWriter::Finish() {
  const Slices slices = TakeSlices();
  return {slices.data(), slices.size()};
}

Slices MessageWriter::TakeSlices() {
  if (!tail_.empty() || slices_.empty()) slices_.emplace_back(tail_);
  size_of_slices_ = 0;
  tail_.clear();
  return std::exchange(slices_, {});
}

void MessageWriter::MoveTo(std::byte* memory) {
  for (const grpc::Slice& slice : slices_)
    memory = CopyBytes(slice.begin(), slice.size(), memory);
  CopyBytes(tail_.data(), tail_.size(), memory);
  size_of_slices_ = 0;
  slices_.clear();
  tail_.clear();
}

void MessageWriter::AddHeader(int number, uint64_t size) {
  AppendVarint(static_cast<uint64_t>(number) << 3 | kLengthDelimited, tail_);
  AppendVarint(size, tail_);
}

void MessageWriter::AddSlice(grpc::Slice slice) {
  size_of_slices_ = size() + static_cast<int64_t>(slice.size());
  if (!tail_.empty()) slices_.emplace_back(tail_);
  tail_.clear();
  slices_.push_back(std::move(slice));
}

grpc::ByteBuffer Encode(const google::protobuf::MessageLite& header,
                        std::span<const Buffer> chunk) {
  MessageWriter writer(header.SerializeAsString());
  if (std::ranges::any_of(chunk, &Buffer::size))
    writer.AddBytes(kChunkField, chunk);
  return writer.Finish();
}

absl::Status MalformedError(const google::protobuf::MessageLite& expected) {
  return absl::InvalidArgumentError(
      absl::StrCat("the message is not a valid ", expected.GetTypeName()));
}

Slices TakeSlices(grpc::ByteBuffer& message) {
  Slices slices;
  std::ignore = message.Dump(&slices);  // It fails only if it has no bytes.
  message.Clear();
  return slices;
}

int64_t SizeOf(const Slices& slices) {
  size_t size = 0;
  for (const grpc::Slice& slice : slices) size += slice.size();
  return static_cast<int64_t>(size);
}

std::optional<Slices> BatchReader::Next() {
  while (status_.ok() && !reader_.AtEnd()) {
    const std::optional<Field> field = reader_.Next();
    std::optional<Slices> bytes =
        field ? reader_.ReadSlices(field->size) : std::nullopt;
    if (!field || !bytes) {
      status_ = absl::InvalidArgumentError("the message is not a valid batch");
    } else if (field->tag == kBatchTag) {
      return bytes;
    }
  }
  return std::nullopt;
}

absl::StatusOr<Chunk> Decode(Slices message,
                             google::protobuf::MessageLite& header) {
  Chunk chunk{std::move(message), {}};
  std::string rest;
  bool valid = true;
  for (FieldReader reader(chunk.slices); valid && !reader.AtEnd();)
    valid = SortField(reader, chunk, rest);
  if (!valid || !header.ParseFromString(rest)) return MalformedError(header);
  return chunk;
}

}  // namespace gatherd::wire
