#include "client/cpp/internal/row_requests.h"

#include <algorithm>
#include <utility>

namespace gatherd::internal {

Task<absl::StatusOr<Tensor>> RowRequests::Run(Session& session,
                                              const Tensor& ids,
                                              Patience& patience) {
  GATHERD_CO_ASSIGN_OR_RETURN(std::unique_ptr<Prepared> prepared,
                              Prepare(session, ids));
  GATHERD_CO_ASSIGN_OR_RETURN(
      Answer answer,
      co_await session.Run(prepared->request, Effect::kNone, patience));
  prepared->request.payload = {};
  if (const MutexLock lock(mutex_); spares_.size() < Connection::kPlaces)
    spares_.push_back(std::move(prepared));
  co_return std::move(answer.results.front());
}

absl::StatusOr<std::unique_ptr<RowRequests::Prepared>> RowRequests::Prepare(
    Session& session, const Tensor& ids) {
  GATHERD_RETURN_IF_ERROR(CheckPayloadSize(ids.type, ids.buffer.size()));
  std::unique_ptr<Prepared> prepared;
  if (const MutexLock lock(mutex_); !spares_.empty()) {
    prepared = std::move(spares_.back());
    spares_.pop_back();
  }
  const auto has_seen_write = [](const Request::Unwritten& input) {
    return *input.written_in != 0;
  };
  if (prepared != nullptr && prepared->ids == ids.type &&
      std::ranges::none_of(prepared->request.unwritten, has_seen_write)) {
    prepared->request.payload.Append(ids.buffer);
    return prepared;
  }
  const Expr table = table_;
  const Expr rows = op_ == Op::kIndex ? table.Index({Expr(ids)}, options_)
                                      : table.Apply(op_, 0, ids, options_);
  GATHERD_ASSIGN_OR_RETURN(Request request,
                           BuildRequest({.exprs = {&rows, 1}}, session));
  if (request.is_small) request.encoded = request.first->SerializeAsString();
  return std::make_unique<Prepared>(ids.type, std::move(request));
}

}  // namespace gatherd::internal
