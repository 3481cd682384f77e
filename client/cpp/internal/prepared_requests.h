#ifndef GATHERD_CLIENT_CPP_INTERNAL_PREPARED_REQUESTS_H_
#define GATHERD_CLIENT_CPP_INTERNAL_PREPARED_REQUESTS_H_

#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "base/mutex.h"
#include "client/cpp/internal/request.h"
#include "client/cpp/internal/session.h"

namespace gatherd::internal {

// Runs one program again and again. A request is built once, and serves all
// later calls whose tensors have the same types. Thread-safe.
class PreparedRequests {
 public:
  // Its transaction uses each tensor once and in order, and stores nothing.
  using Build = std::function<Transaction(std::span<const Tensor>)>;

  explicit PreparedRequests(Build build) : build_(std::move(build)) {}

  // Yields the first result, if there is one.
  Task<absl::StatusOr<Tensor>> Run(Session& session,
                                   std::span<const Tensor> tensors,
                                   Patience& patience);

 private:
  struct Prepared {
    absl::InlinedVector<TensorType, 2> types;
    Request request;
  };

  absl::StatusOr<std::unique_ptr<Prepared>> Prepare(
      Session& session, std::span<const Tensor> tensors);

  const Build build_;
  Mutex mutex_;
  std::vector<std::unique_ptr<Prepared>> spares_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_PREPARED_REQUESTS_H_
