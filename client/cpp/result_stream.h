#ifndef GATHERD_CLIENT_CPP_RESULT_STREAM_H_
#define GATHERD_CLIENT_CPP_RESULT_STREAM_H_

#include <cstddef>
#include <span>

#include "absl/status/status.h"
#include "kernels/tensor/tensor.h"

namespace gatherd {

// Takes the results of Client::Stream as they arrive. Its methods hold up the
// client's other calls, and must not call the client. An error ends the call.
class ResultStream {
 public:
  virtual ~ResultStream() = default;

  // Comes first, unless there are no results. If the call is retried it comes
  // again, and voids the bytes so far.
  virtual absl::Status Start(std::span<const TensorType> types) = 0;

  // The next bytes of the results, which follow each other in order. They count
  // only if the call succeeds.
  virtual absl::Status Append(std::span<const std::byte> bytes) = 0;
};

}  // namespace gatherd

#endif  // GATHERD_CLIENT_CPP_RESULT_STREAM_H_
