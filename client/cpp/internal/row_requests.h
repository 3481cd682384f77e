#ifndef GATHERD_CLIENT_CPP_INTERNAL_ROW_REQUESTS_H_
#define GATHERD_CLIENT_CPP_INTERNAL_ROW_REQUESTS_H_

#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "client/cpp/internal/request.h"
#include "client/cpp/internal/session.h"

namespace gatherd::internal {

// Runs the lookups of a RowLookup, and keeps their requests for later ones to
// fill in again. Thread-safe.
class RowRequests {
 public:
  RowRequests(RemoteTensor table, Op op, OpOptions options)
      : table_(std::move(table)), op_(op), options_(std::move(options)) {}

  Task<absl::StatusOr<Tensor>> Run(Session& session, const Tensor& ids,
                                   Patience& patience);

 private:
  struct Prepared {
    TensorType ids;
    Request request;
  };

  absl::StatusOr<std::unique_ptr<Prepared>> Prepare(Session& session,
                                                    const Tensor& ids);

  const RemoteTensor table_;
  const Op op_;
  const OpOptions options_;
  Mutex mutex_;
  std::vector<std::unique_ptr<Prepared>> spares_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_ROW_REQUESTS_H_
