#ifndef GATHERD_PROTO_WIRE_PAYLOAD_H_
#define GATHERD_PROTO_WIRE_PAYLOAD_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/container/inlined_vector.h"
#include "kernels/tensor/buffer.h"

namespace gatherd::wire {

using Buffers = absl::InlinedVector<Buffer, 2>;

// Several tensors' buffers as the one run of bytes that chunks are cut from,
// with a position in it. Senders take from it and receivers fill it.
class Payload {
 public:
  void Append(Buffer buffer);

  // The bytes in all, and those not yet taken or filled.
  int64_t size() const { return size_; }
  int64_t remaining() const { return remaining_; }

  // Before anything is taken or filled.
  const Buffers& buffers() const { return buffers_; }

  // Refers to the next `size` bytes, or to all that remain if that is less.
  Buffers Take(int64_t size);

  // Copies `bytes` in. Returns false, and copies nothing, if they do not fit.
  bool Fill(std::span<const std::byte> bytes);

 private:
  // Steps over at most `size` bytes of one buffer.
  Buffer Next(int64_t size);

  Buffers buffers_;
  size_t current_ = 0;
  int64_t offset_ = 0;  // In the current buffer.
  int64_t size_ = 0;
  int64_t remaining_ = 0;
};

}  // namespace gatherd::wire

#endif  // GATHERD_PROTO_WIRE_PAYLOAD_H_
