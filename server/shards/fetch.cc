#include "server/shards/fetch.h"

#include <algorithm>
#include <iterator>
#include <span>
#include <stop_token>
#include <utility>

#include "base/random_id.h"
#include "server/async/all_of.h"
#include "server/async/waiter.h"

namespace gatherd {
namespace {

bool IsOwn(const ShardRead& read) {
  return read.shard == read.tensor->layout.own;
}

// Those at the front that one call can take.
std::span<const ShardRead> FirstCall(std::span<const ShardRead> reads) {
  int64_t bytes = 0;
  int64_t runs = 0;
  const auto end = std::ranges::find_if(reads, [&](const ShardRead& read) {
    bytes += read.bytes();
    runs += std::ssize(read.starts);
    return read.shard != reads.front().shard || bytes > kMaxShardReadBytes ||
           runs > kMaxShardReadRuns;
  });
  return {reads.begin(), std::max(end, reads.begin() + 1)};
}

Task<absl::Status> CopyOwn(std::span<const ShardRead> reads,
                           const Requester& requester) {
  std::vector<Pass> passes(reads.size());
  std::vector<PassPart> parts;
  for (auto pass = passes.begin(); const ShardRead& read : reads) {
    GATHERD_CO_ASSIGN_OR_RETURN(*pass,
                                read.tensor->ReadOwn(read.length, read.starts));
    parts.push_back({&*pass, {0, pass->plan.size()}, read.destination});
    ++pass;
  }
  co_return co_await passes.front().device->Run(parts, requester);
}

// Yields an error only if it is the first.
Task<absl::Status> Fetch(std::span<const ShardRead> reads,
                         const Requester& requester, std::stop_source stop) {
  const ShardRead& first = reads.front();
  // NOLINTNEXTLINE(misc-const-correctness): awaiting it changes it.
  auto task = IsOwn(first)
                  ? CopyOwn(reads, requester)
                  : first.tensor->peers->Read(first.shard, reads, requester);
  const absl::Status status = co_await task;
  co_return !status.ok() && stop.request_stop() ? status : absl::OkStatus();
}

}  // namespace

Task<absl::Status> FetchAll(std::vector<ShardRead> reads,
                            const Requester& requester) {
  if (requester.id == 0) requester.id = RandomNumber();
  std::stop_source stop;
  const std::stop_callback pass_on(requester.stop,
                                   [&] { stop.request_stop(); });
  Requester each = requester;
  each.stop = stop.get_token();

  std::ranges::stable_sort(reads, {}, [](const ShardRead& read) {
    return std::pair(IsOwn(read), read.shard);
  });
  std::vector<Task<absl::Status>> calls;
  for (std::span<const ShardRead> rest = reads; !rest.empty();) {
    const std::span<const ShardRead> call = FirstCall(rest);
    calls.push_back(Fetch(call, each, stop));
    rest = rest.subspan(call.size());
  }
  const std::vector<absl::Status> outcomes = co_await AllOf(std::move(calls));
  for (const absl::Status& outcome : outcomes)
    GATHERD_CO_RETURN_IF_ERROR(outcome);
  co_return CheckNotStopped(requester.stop);
}

}  // namespace gatherd
