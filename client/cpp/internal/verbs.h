// What a Client does, as tasks that its blocking and asynchronous methods
// share. The arguments must outlive them.

#ifndef GATHERD_CLIENT_CPP_INTERNAL_VERBS_H_
#define GATHERD_CLIENT_CPP_INTERNAL_VERBS_H_

#include <memory>
#include <string>
#include <vector>

#include "base/task.h"
#include "client/cpp/client.h"
#include "client/cpp/internal/session.h"

namespace gatherd::internal {

// One of the user's calls.
struct Caller {
  const std::shared_ptr<Session>& session;
  Patience& patience;
};

Task<absl::StatusOr<Outputs>> Run(Caller caller, ProgramView program);
Task<absl::StatusOr<Explanation>> Explain(Caller caller, ProgramView program);
Task<absl::StatusOr<RemoteTensor>> Open(Caller caller, const std::string& name);
Task<absl::StatusOr<std::vector<RemoteTensor>>> ListTensors(Caller caller);
Task<absl::Status> Drop(Caller caller, const RemoteTensor& handle);
Task<absl::StatusOr<std::vector<DeviceInfo>>> ListDevices(Caller caller);
Task<absl::StatusOr<std::vector<ShardInfo>>> ListShards(Caller caller);

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_VERBS_H_
