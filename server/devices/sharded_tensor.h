#ifndef GATHERD_SERVER_DEVICES_SHARDED_TENSOR_H_
#define GATHERD_SERVER_DEVICES_SHARDED_TENSOR_H_

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/tensor/tensor.h"
#include "server/devices/pass.h"

namespace gatherd {

class Peers;

// Which of how many shards a server is.
struct ShardLayout {
  // A shard's part of an axis.
  Range RowsOf(int shard, int64_t rows) const;

  int own = 0;
  int count = 0;
};

// A tensor whose first axis is spread over the shards. It is not empty.
struct ShardedTensor {
  int64_t row_length() const {
    return ElementCount(type.shape) / type.shape.front();
  }

  // Elements are numbered in the row-major order of the whole tensor.
  Range ElementsOf(int shard) const;

  // The pass that copies `length` elements from each of `starts`, which must
  // outlive it. Fails unless they are all this server's own.
  absl::StatusOr<Pass> ReadOwn(int64_t length,
                               std::span<const int64_t> starts) const;

  std::string name;
  TensorType type;
  std::string version;
  ShardLayout layout;
  Peers* peers = nullptr;
  Device* cpu = nullptr;
  Snapshot own_rows;
};

// The plan of runs of `length` elements, which start at `shift` plus
// the entries of `starts`.
Plan PlanRuns(DType dtype, int64_t length, Buffer starts, int64_t shift = 0);

}  // namespace gatherd

#endif  // GATHERD_SERVER_DEVICES_SHARDED_TENSOR_H_
