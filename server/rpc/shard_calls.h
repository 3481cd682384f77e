// The handlers of the methods that concern shards.

#ifndef GATHERD_SERVER_RPC_SHARD_CALLS_H_
#define GATHERD_SERVER_RPC_SHARD_CALLS_H_

#include "gatherd/v1/gatherd.pb.h"
#include "server/rpc/service.h"

namespace gatherd {

Task<Answer> ReadShard(RequestScope& scope,
                       const v1::ReadShardRequest& request);

Task<Answer> ListShards(RequestScope& scope,
                        const v1::ListShardsRequest& request);

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_SHARD_CALLS_H_
