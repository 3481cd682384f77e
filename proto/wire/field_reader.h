#ifndef GATHERD_PROTO_WIRE_FIELD_READER_H_
#define GATHERD_PROTO_WIRE_FIELD_READER_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "grpcpp/support/slice.h"

namespace gatherd::wire {

// Proto3 has no others: groups count as malformed.
enum WireType : uint8_t {
  kVarint = 0,
  kFixed64 = 1,
  kLengthDelimited = 2,
  kFixed32 = 5
};

// The bytes of one message, as gRPC has cut them. A short slice holds its bytes
// itself, so views of them last only in a container that never moves it.
using Slices = std::vector<grpc::Slice>;

struct Field {
  int number() const { return static_cast<int>(tag >> 3); }
  WireType type() const { return static_cast<WireType>(tag & 7); }

  uint32_t tag = 0;
  uint64_t value = 0;  // If it is a varint.
  uint64_t size = 0;   // Otherwise, of the bytes that follow.
};

// Walks the fields of a protobuf message that lies in slices, which gRPC cuts
// anywhere.
class FieldReader {
 public:
  using Bytes = std::span<const std::byte>;

  explicit FieldReader(std::span<const grpc::Slice> slices) : slices_(slices) {}

  bool AtEnd();
  uint64_t position() const { return position_; }

  // Reads up to the field's bytes. Nothing if it is malformed.
  std::optional<Field> Next();

  // Passes the next `size` bytes to `take`, if there are that many.
  bool Read(uint64_t size, absl::FunctionRef<void(Bytes)> take);

  // The same, as parts of the slices, which keep them alive.
  std::optional<Slices> ReadSlices(uint64_t size);

 private:
  std::optional<uint64_t> ReadVarint(int bits);
  Bytes Take(uint64_t size);

  std::span<const grpc::Slice> slices_;
  const grpc::Slice* slice_ = nullptr;
  Bytes current_;  // What is left of that.
  uint64_t position_ = 0;
};

}  // namespace gatherd::wire

#endif  // GATHERD_PROTO_WIRE_FIELD_READER_H_
