#ifndef GATHERD_SERVER_RPC_LOOKUP_GROUP_H_
#define GATHERD_SERVER_RPC_LOOKUP_GROUP_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/rpc/outbox.h"
#include "server/rpc/request_scope.h"

namespace gatherd {

// A short request that is whole in one message of RunMany.
struct ShortRequest {
  // Nothing if the message is of another kind, or in an unusual form.
  static std::optional<ShortRequest> Split(const wire::Slices& message);

  uint64_t id = 0;
  std::string program;  // A serialised RunRequest.
  wire::Slices chunk;
};

// Requests that came together and differ only in their chunks. If they look
// rows of one table up, the engine can run them as one lookup with all their
// indices, for little more than the price of one.
class LookupGroup {
 public:
  LookupGroup(ShortRequest first, wire::Slices message);

  bool Suits(const ShortRequest& request) const;
  void Add(const ShortRequest& request, wire::Slices message);

  // Answers all, or else yields false and has answered none: then each is to be
  // served alone, which also tells whose fault a failure was.
  Task<bool> Serve(Frontend& frontend, Call& call, Outbox& outbox);

  std::vector<wire::Slices>& messages() { return messages_; }

 private:
  // Nothing unless the requests are such lookups.
  std::optional<Program> Join(const Frontend& frontend) const;

  std::string program_;
  int64_t chunk_size_;
  std::vector<uint64_t> ids_;
  std::vector<std::byte> indices_;
  std::vector<wire::Slices> messages_;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_LOOKUP_GROUP_H_
