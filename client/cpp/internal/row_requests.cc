#include "client/cpp/internal/row_requests.h"

#include <algorithm>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "proto/wire/convert.h"
#include "proto/wire/shared_memory.h"

namespace gatherd::internal {
namespace {

// At least an index's size, so that few rows also means few indices.
int64_t RowBytesOf(const TensorType& table) {
  const int64_t rows = table.shape.empty() ? 1 : table.shape.front();
  return std::max<int64_t>(table.byte_size() / std::max<int64_t>(rows, 1), 8);
}

}  // namespace

RowRequests::RowRequests(RemoteTensor table, OpOptions options)
    : table_(table),
      options_(std::move(options)),
      row_bytes_(RowBytesOf(table.type)) {}

Task<absl::StatusOr<Tensor>> RowRequests::Run(Session& session,
                                              const Tensor& ids,
                                              Patience& patience) {
  GATHERD_CO_RETURN_IF_ERROR(CheckPayloadSize(ids.type, ids.buffer.size()));
  std::unique_ptr<Request> request(spare_.exchange(nullptr));
  if (request == nullptr) {
    const Expr rows = table_.Index({Expr(ids)}, options_);
    GATHERD_CO_ASSIGN_OR_RETURN(Request built,
                                BuildRequest({&rows, 1}, {}, session));
    request = std::make_unique<Request>(std::move(built));
  } else {
    v1::Input& input = *request->first->mutable_request()->mutable_inputs(1);
    wire::WriteType(ids.type, *input.mutable_streamed());
    request->payload.Append(ids.buffer);
    request->input_bytes = ids.buffer.size();
  }
  const absl::Cleanup keep = [&] {
    request->payload = {};
    delete spare_.exchange(request.release());
  };
  request->is_small =
      ElementCount(ids.type.shape) <= wire::kSmallResultBytes / row_bytes_;
  GATHERD_CO_ASSIGN_OR_RETURN(
      Answer answer, co_await session.Run(*request, Effect::kNone, patience));
  co_return std::move(answer.results.front());
}

}  // namespace gatherd::internal
