#include "client/cpp/internal/prepared_requests.h"

#include <algorithm>

namespace gatherd::internal {

Task<absl::StatusOr<Tensor>> PreparedRequests::Run(
    Session& session, std::span<const Tensor> tensors, Patience& patience) {
  GATHERD_CO_ASSIGN_OR_RETURN(std::unique_ptr<Prepared> prepared,
                              Prepare(session, tensors));
  Request& request = prepared->request;
  const bool writes = !request.first->request().writes().empty();
  GATHERD_CO_ASSIGN_OR_RETURN(
      Answer answer,
      co_await session.Run(request, writes ? Effect::kChanges : Effect::kNone,
                           patience));
  request.payload = {};
  request.first_sent.reset();
  if (const MutexLock lock(mutex_); spares_.size() < Connection::kPlaces)
    spares_.push_back(std::move(prepared));
  co_return answer.results.empty() ? Tensor()
                                   : std::move(answer.results.front());
}

absl::StatusOr<std::unique_ptr<PreparedRequests::Prepared>>
PreparedRequests::Prepare(Session& session, std::span<const Tensor> tensors) {
  for (const Tensor& tensor : tensors)
    GATHERD_RETURN_IF_ERROR(
        CheckPayloadSize(tensor.type, tensor.buffer.size()));
  std::unique_ptr<Prepared> prepared;
  if (const MutexLock lock(mutex_); !spares_.empty()) {
    prepared = std::move(spares_.back());
    spares_.pop_back();
  }
  const auto has_seen_write = [](const Request::Unwritten& input) {
    return *input.written_in != 0;
  };
  if (prepared != nullptr &&
      std::ranges::equal(prepared->types, tensors, {}, {}, &Tensor::type) &&
      std::ranges::none_of(prepared->request.unwritten, has_seen_write)) {
    for (const Tensor& tensor : tensors)
      prepared->request.payload.Append(tensor.buffer);
    return prepared;
  }
  const Transaction transaction = build_(tensors);
  GATHERD_ASSIGN_OR_RETURN(Request request,
                           BuildRequest(ViewOf(transaction), session));
  // A write's id differs each time.
  if (request.is_small && transaction.writes.empty())
    request.encoded = request.first->SerializeAsString();
  absl::InlinedVector<TensorType, 2> types;
  for (const Tensor& tensor : tensors) types.push_back(tensor.type);
  return std::make_unique<Prepared>(std::move(types), std::move(request));
}

}  // namespace gatherd::internal
