#ifndef GATHERD_SERVER_RPC_LOCAL_SERVER_H_
#define GATHERD_SERVER_RPC_LOCAL_SERVER_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "base/unique_fd.h"
#include "proto/local/loop.h"
#include "server/rpc/request_scope.h"

namespace gatherd {

// The local channel: a front end for clients on this host, which takes the same
// calls as gRPC does.
class LocalServer {
 public:
  // `buffer_bytes` bounds the messages that are on their way.
  static absl::StatusOr<std::unique_ptr<LocalServer>> Start(
      Frontend& frontend, int threads, int64_t buffer_bytes);

  // One thread accepts connections on this socket, and hands them to Take.
  int listener() const { return listener_.get(); }
  void Take(UniqueFd connection);

  // Cancels the calls. They must all have gone before this object does.
  void Close();

 private:
  UniqueFd listener_;
  std::vector<std::unique_ptr<local::Loop>> loops_;
  size_t taken_ = 0;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_LOCAL_SERVER_H_
