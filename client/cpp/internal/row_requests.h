#ifndef GATHERD_CLIENT_CPP_INTERNAL_ROW_REQUESTS_H_
#define GATHERD_CLIENT_CPP_INTERNAL_ROW_REQUESTS_H_

#include <atomic>
#include <memory>

#include "absl/status/statusor.h"
#include "client/cpp/internal/request.h"
#include "client/cpp/internal/session.h"

namespace gatherd::internal {

// Runs `table[ids]` in one session, and keeps the request for the next call to
// fill in again. Thread-safe.
class RowRequests {
 public:
  RowRequests(RemoteTensor table, OpOptions options);
  ~RowRequests() { delete spare_; }

  Task<absl::StatusOr<Tensor>> Run(Session& session, const Tensor& ids,
                                   Patience& patience);

 private:
  const Expr table_;
  const OpOptions options_;
  const int64_t row_bytes_;  // A guess, since a name may get another tensor.
  // Owned. Without a lock, so that a fork may come at any time.
  std::atomic<Request*> spare_ = nullptr;
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_ROW_REQUESTS_H_
