#ifndef GATHERD_CLIENT_CPP_INTERNAL_INPUT_BLOCK_H_
#define GATHERD_CLIENT_CPP_INTERNAL_INPUT_BLOCK_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "gatherd/v1/gatherd.pb.h"
#include "proto/wire/payload.h"

namespace gatherd::internal {

// Lays a request's streamed inputs out in a block of shared memory.
class InputBlock {
 public:
  // `payload` holds all the streamed inputs. Both must outlive this. With
  // `narrow`, int64 indices go as int16 or int32, which cuts what the client
  // writes and the server reads.
  InputBlock(v1::RunRequest& request, const wire::Payload& payload,
             bool narrow);
  InputBlock(const InputBlock&) = delete;
  InputBlock& operator=(const InputBlock&) = delete;

  // Leaves the request as it was.
  ~InputBlock();

  int64_t size() const { return size_; }

  // Copies the inputs to `memory`, and makes the request take them from block
  // `id`. Returns false if an index does not fit; then destroy this.
  bool Fill(uint64_t id, std::byte* memory);

 private:
  struct Input {
    v1::TensorType* type;
    const Buffer* bytes;
    bool narrows;
  };

  v1::RunRequest& request_;
  std::vector<Input> inputs_;
  int64_t size_ = 0;
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_INPUT_BLOCK_H_
