#include "kernels/tensor/tensor.h"

#include <bit>

#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace gatherd {

static_assert(std::endian::native == std::endian::little,
              "Payloads cross the wire as they lie in memory.");

absl::Status CheckPayloadSize(const TensorType& type, int64_t bytes) {
  GATHERD_ASSIGN_OR_RETURN(const int64_t needed,
                           CheckedByteSize(type.dtype, type.shape));
  if (bytes == needed) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the data has ", bytes, " bytes, but ", NameOf(type.dtype),
                   " ", FormatShape(type.shape), " takes ", needed));
}

absl::StatusOr<Tensor> Tensor::Allocate(TensorType type, const MemoryPool& pool,
                                        Sharing sharing) {
  GATHERD_ASSIGN_OR_RETURN(const int64_t size,
                           CheckedByteSize(type.dtype, type.shape));
  GATHERD_ASSIGN_OR_RETURN(Buffer buffer, pool.Allocate(size, sharing));
  return Tensor{std::move(type), std::move(buffer)};
}

}  // namespace gatherd
