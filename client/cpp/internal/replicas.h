#ifndef GATHERD_CLIENT_CPP_INTERNAL_REPLICAS_H_
#define GATHERD_CLIENT_CPP_INTERNAL_REPLICAS_H_

#include <chrono>
#include <memory>
#include <string>

#include "base/mutex.h"
#include "base/random_id.h"
#include "client/cpp/internal/endpoint.h"

namespace gatherd::internal {

// The channel that spreads a client's calls over its replicas. gRPC resolves a
// name again only on losing a connection, and would never find an added
// replica. So every few seconds a new channel, which shares the sockets of the
// old one, takes over. Thread-safe.
class Replicas {
 public:
  explicit Replicas(const Endpoint& endpoint, ReplicaTimes times = {})
      : endpoint_(endpoint), times_(times) {}

  // `after_failure` brings the next renewal forward.
  std::shared_ptr<grpc::Channel> Channel(bool after_failure);

 private:
  using Clock = std::chrono::steady_clock;

  const Endpoint& endpoint_;
  const ReplicaTimes times_;
  const std::string socket_pool_ = RandomId();

  Mutex mutex_;
  std::shared_ptr<grpc::Channel> current_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<grpc::Channel> next_
      ABSL_GUARDED_BY(mutex_);  // Takes over once it is ready.
  Clock::time_point renewed_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_REPLICAS_H_
