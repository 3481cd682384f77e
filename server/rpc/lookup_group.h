#ifndef GATHERD_SERVER_RPC_LOOKUP_GROUP_H_
#define GATHERD_SERVER_RPC_LOOKUP_GROUP_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "server/engine/program.h"
#include "server/rpc/outbox.h"
#include "server/rpc/request_scope.h"

namespace gatherd {

// A short lookup of rows that is whole in one message of RunMany.
struct ShortLookup {
  // What the lookups that differ only in their indices have in common.
  struct Form {
    Program program;
    int64_t most_bytes;  // Of a result.
  };

  std::shared_ptr<const Form> form;
  uint64_t id = 0;
  wire::Slices indices;
};

// Picks those out of one stream's messages. It decodes each program once.
class LookupRecognizer {
 public:
  explicit LookupRecognizer(const Limits& limits) : limits_(limits) {}

  // Nothing if the message is of another kind, or in an unusual form.
  std::optional<ShortLookup> Recognize(const wire::Slices& message);

 private:
  using Form = ShortLookup::Form;

  std::shared_ptr<const Form> Decode() const;  // Null unless it is a lookup.

  const Limits& limits_;
  std::string program_;  // A serialised RunRequest.
  absl::flat_hash_map<std::string, std::shared_ptr<const Form>> forms_;
};

// Lookups of one form that came together. They run as one with all their
// indices, for little more than the price of one.
class LookupGroup {
 public:
  LookupGroup(ShortLookup first, wire::Slices message);

  bool Suits(const ShortLookup& lookup) const { return lookup.form == form_; }
  void Add(const ShortLookup& lookup, wire::Slices message);

  // Answers all, or else yields false and has answered none: then each is to be
  // served alone, which also tells whose fault a failure was. `header` is only
  // there to be reused.
  Task<bool> Serve(Frontend& frontend, Call& call, Outbox& outbox,
                   v1::RunStreamResponse& header);

  std::span<wire::Slices> messages() { return messages_; }

 private:
  std::shared_ptr<const ShortLookup::Form> form_;
  absl::InlinedVector<uint64_t, 1> ids_;
  std::vector<std::byte> indices_;
  absl::InlinedVector<wire::Slices, 1> messages_;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_LOOKUP_GROUP_H_
