// Turns messages into gRPC buffers and back. Stream messages are valid
// protobuf, but their `chunk` field bypasses the protobuf library: it leaves by
// reference, and arrives as views of gRPC's own slices.

#ifndef GATHERD_PROTO_WIRE_FRAME_H_
#define GATHERD_PROTO_WIRE_FRAME_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "google/protobuf/message_lite.h"
#include "grpcpp/support/byte_buffer.h"
#include "grpcpp/support/slice.h"
#include "kernels/tensor/buffer.h"
#include "proto/wire/field_reader.h"

namespace gatherd::wire {

// The payload of the messages that we send; well under gRPC's default limit.
inline constexpr int64_t kChunkBytes = int64_t{1} << 20;

// How many requests of one RunMany call may lack their outcome.
inline constexpr int kMaxRequestsPerStream = 256;

// A batch that has this much takes no further message.
inline constexpr int64_t kFullBatchBytes = 256 << 10;

// Builds a message whose large bytes fields are not copied. It keeps their
// buffers alive, or copies those that it cannot.
class MessageWriter {
 public:
  explicit MessageWriter(std::string fields = "") : tail_(std::move(fields)) {}
  explicit MessageWriter(Slices fields);

  // `fields` is a serialised message of the same type.
  void AddFields(const std::string& fields) { tail_ += fields; }

  // Adds a bytes field that is the concatenation of `parts`.
  void AddBytes(int number, std::span<const Buffer> parts);

  void AddMessage(int number, const MessageWriter& message);

  // Adds what Encode would make to the messages of a RunMany batch. `encoded`
  // is fields of the same message that come first.
  void AddToBatch(const google::protobuf::MessageLite& header,
                  std::span<const Buffer> chunk = {},
                  std::string_view encoded = {});

  int64_t size() const { return size_of_slices_ + std::ssize(tail_); }

  // Each of these leaves it empty.
  grpc::ByteBuffer Finish();
  Slices TakeSlices();
  void MoveTo(std::byte* memory);

 private:
  void AddHeader(int number, uint64_t size);
  void AddSlice(grpc::Slice slice);

  std::vector<grpc::Slice> slices_;
  int64_t size_of_slices_ = 0;
  std::string tail_;  // Follows the slices.
};

// Serialises `header`, and the concatenation of `chunk` as its chunk field.
grpc::ByteBuffer Encode(const google::protobuf::MessageLite& header,
                        std::span<const Buffer> chunk = {});

// The chunk field of a received message.
struct Chunk {
  Slices slices;  // Keeps `pieces` alive.
  absl::InlinedVector<std::span<const std::byte>, 2> pieces;
};

// Takes the bytes out of a received message.
Slices TakeSlices(grpc::ByteBuffer& message);

int64_t SizeOf(const Slices& slices);

// Parses all other fields into `header`. Fails if `message` is not protobuf.
absl::StatusOr<Chunk> Decode(Slices message,
                             google::protobuf::MessageLite& header);

// Takes a RunMany batch apart, without a copy.
class BatchReader {
 public:
  explicit BatchReader(Slices batch) : batch_(std::move(batch)) {}
  BatchReader(const BatchReader&) = delete;
  BatchReader& operator=(const BatchReader&) = delete;

  // Nothing at the end, or where the batch is malformed.
  std::optional<Slices> Next();

  bool AtEnd() { return reader_.AtEnd(); }
  const absl::Status& status() const { return status_; }

 private:
  const Slices batch_;
  FieldReader reader_{batch_};
  absl::Status status_;
};

// What Decode says of bytes that are no such message.
absl::Status MalformedError(const google::protobuf::MessageLite& expected);

}  // namespace gatherd::wire

#endif  // GATHERD_PROTO_WIRE_FRAME_H_
