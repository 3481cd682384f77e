#include "server/rpc/shard_calls.h"

#include <iterator>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "server/async/all_of.h"
#include "server/rpc/grpc_peers.h"

namespace gatherd {
namespace {

absl::Status Disagreement(const auto&... words) {
  return WithReason(Reason::kShardsDisagree,
                    absl::FailedPreconditionError(absl::StrCat(words...)));
}

absl::Status CheckLayout(const Peers* peers,
                         const v1::ReadShardRequest& request) {
  if (peers == nullptr) return Disagreement("it was started without --shard");
  const ShardLayout layout = peers->layout();
  if (std::cmp_equal(layout.own, request.shard()) &&
      std::cmp_equal(layout.count, request.shards()))
    return absl::OkStatus();
  return Disagreement("it is shard ", layout.own, " of ", layout.count,
                      ", but the asking server takes it for shard ",
                      request.shard(), " of ", request.shards());
}

std::string InWords(const TensorType& type) {
  return absl::StrCat(NameOf(type.dtype), " ", FormatShape(type.shape));
}

absl::StatusOr<Pass> PassFor(const v1::ShardRead& read, const Store& store) {
  const ResidentKey key{.text = read.tensor()};
  const auto found = store.Find({&key, 1});
  if (!found.ok()) return Disagreement(found.status().message());
  const ShardedTensor* const tensor = found->front()->data.storage()->sharded();
  if (tensor == nullptr) {
    return Disagreement("it has ", Quote(key.text),
                        " whole, but the asking server has it sharded; compare "
                        "their files and their --shard-above");
  }
  GATHERD_ASSIGN_OR_RETURN(const TensorType type, wire::ReadType(read.type()));
  if (type != tensor->type) {
    return Disagreement("its ", Quote(key.text), " is ", InWords(tensor->type),
                        ", but the asking server's is ", InWords(type));
  }
  if (read.version() != tensor->version) {
    constexpr size_t kLongestVersion = 512;
    return Disagreement("its ", Quote(key.text), " has the version [",
                        tensor->version, "], but the asking server's has [",
                        read.version().substr(0, kLongestVersion), "]");
  }
  return tensor->ReadOwn(
      read.length(),
      {read.starts().data(), read.starts().data() + read.starts_size()});
}

// Asks for no element of each tensor.
Task<absl::Status> AskIfItAgrees(Peers& peers, int shard,
                                 std::span<const ShardedTensor* const> tensors,
                                 const Requester& requester) {
  if (shard == peers.layout().own) co_return absl::OkStatus();
  std::vector<ShardRead> reads;
  for (const ShardedTensor* const tensor : tensors)
    reads.push_back({tensor, shard});
  co_return co_await peers.Read(shard, reads, requester);
}

}  // namespace

Task<Answer> ReadShard(RequestScope& scope,
                       const v1::ReadShardRequest& request) {
  Engine& engine = scope.frontend.engine;
  scope.requester.id = request.request_id();
  GATHERD_CO_RETURN_IF_ERROR(CheckLayout(engine.peers, request));
  TimeSlice slice(engine.threads, scope.call.client);
  std::vector<Pass> passes;
  int64_t bytes = 0;
  for (const v1::ShardRead& read : request.reads()) {
    GATHERD_CO_ASSIGN_OR_RETURN(Pass pass, PassFor(read, engine.store));
    const TensorType& type = pass.plan.type;
    GATHERD_CO_ASSIGN_OR_RETURN(const int64_t size,
                                CheckedByteSize(type.dtype, type.shape));
    GATHERD_CO_RETURN_IF_ERROR(
        CheckLimit("bytes to read", size, kMaxShardReadBytes));
    GATHERD_CO_RETURN_IF_ERROR(
        CheckLimit("bytes to read", bytes += size, kMaxShardReadBytes));
    co_await slice.Spend(Cost(1) + CostOfBytes(size));
    if (size > 0) passes.push_back(std::move(pass));
  }
  GATHERD_CO_ASSIGN_OR_RETURN(const Buffer elements,
                              engine.pool.Allocate(bytes));
  std::vector<PassPart> parts;
  for (int64_t at = 0; const Pass& pass : passes) {
    const int64_t size = pass.plan.type.byte_size();
    parts.push_back({&pass, {0, pass.plan.size()}, elements.Part(at, size)});
    at += size;
  }
  Device& cpu = engine.devices.cpu();
  GATHERD_CO_RETURN_IF_ERROR(co_await cpu.Run(parts, scope.requester));
  scope.record.usage = {.device = cpu.name(), .bytes_returned = bytes};
  co_return wire::Encode(v1::ReadShardResponse(), {&elements, 1});
}

Task<Answer> ListShards(RequestScope& scope,
                        const v1::ListShardsRequest& /*request*/) {
  v1::ListShardsResponse response;
  GrpcPeers* const peers = scope.frontend.peers;
  if (peers == nullptr) co_return wire::Encode(response);
  const ShardLayout layout = peers->layout();
  co_await scope.frontend.engine.threads.Enter();
  const std::vector<ResidentPtr> residents = scope.frontend.engine.store.List();
  std::vector<const ShardedTensor*> tensors;
  for (const ResidentPtr& resident : residents) {
    if (const ShardedTensor* tensor = resident->data.storage()->sharded())
      tensors.push_back(tensor);
  }
  std::vector<Task<absl::Status>> questions;
  questions.reserve(layout.count);
  for (int shard = 0; shard < layout.count; ++shard)
    questions.push_back(AskIfItAgrees(*peers, shard, tensors, scope.requester));
  const std::vector<absl::Status> answers =
      co_await AllOf(std::move(questions));

  for (int number = 0; number < layout.count; ++number) {
    v1::Shard& shard = *response.add_shards();
    shard.set_address(scope.frontend.options.shards.addresses[number]);
    shard.set_own(number == layout.own);
    shard.set_error(std::string(answers[number].message()));
    shard.set_calls(peers->traffic(number).calls);
    shard.set_bytes(peers->traffic(number).bytes);
    for (const ShardedTensor* const tensor : tensors) {
      const Range rows = layout.RowsOf(number, tensor->type.shape.front());
      v1::Shard::Rows& part = *shard.add_rows();
      part.set_tensor(tensor->name);
      part.set_begin(rows.begin);
      part.set_end(rows.end);
    }
  }
  co_return wire::Encode(response);
}

}  // namespace gatherd
