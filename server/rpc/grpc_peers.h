#ifndef GATHERD_SERVER_RPC_GRPC_PEERS_H_
#define GATHERD_SERVER_RPC_GRPC_PEERS_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "proto/wire/frame.h"
#include "server/async/periodic.h"
#include "server/rpc/grpc_call.h"
#include "server/rpc/request_scope.h"
#include "server/shards/peers.h"

namespace gatherd {

// Calls the other shards. gRPC and DNS find their replicas, and choose among
// those that are connected.
class GrpcPeers final : public Peers {
 public:
  // What a shard has answered so far.
  struct Traffic {
    std::atomic<int64_t> calls = 0;
    std::atomic<int64_t> bytes = 0;
  };

  explicit GrpcPeers(Frontend& frontend);

  // Reads the credentials, at first or again. If it fails, the old ones stay.
  absl::Status LoadCredentials();

  // Dials. Answers arrive on the server's own queues, so that no further thread
  // has to wake.
  void Start(std::span<const std::unique_ptr<Queue>> queues);

  ShardLayout layout() const override;
  Task<absl::Status> Read(int shard, std::span<const ShardRead> reads,
                          const Requester& requester) override;

  const Traffic& traffic(int shard) const { return peers_[shard].traffic; }

 private:
  struct Link;

  struct Peer {
    Mutex mutex;
    std::shared_ptr<Link> link ABSL_GUARDED_BY(mutex);  // Null for our own.
    std::shared_ptr<grpc::Channel> channel ABSL_GUARDED_BY(mutex);
    Traffic traffic;
  };

  // It may wait for the resolver, which a call must not.
  void RenewChannels();

  Task<absl::StatusOr<wire::Slices>> CallAnyReplica(
      Peer& peer, const grpc::ByteBuffer& request, const Requester& requester);

  Frontend& frontend_;
  std::deque<Peer> peers_;
  std::span<const std::unique_ptr<Queue>> queues_;
  std::atomic<size_t> turns_ = 0;
  std::optional<Periodic> renewer_;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_GRPC_PEERS_H_
