#ifndef GATHERD_SERVER_ENGINE_CHANGE_H_
#define GATHERD_SERVER_ENGINE_CHANGE_H_

#include <optional>
#include <vector>

#include "kernels/plan/scatter.h"
#include "server/store/store.h"
#include "server/store/write_ids.h"

namespace gatherd {

// It is for whichever tensor has that key at the commit, if that has this type.
struct PlannedWrite {
  ResidentKey key;
  TensorType type;
  Scatter scatter;
};

// All that one request does to the server.
struct Change {
  // Whether it can share its commit with others.
  bool only_writes() const { return !writes.empty() && update.stored.empty(); }

  Store::Update update = {};
  std::vector<PlannedWrite> writes = {};
  std::optional<WriteId> id = std::nullopt;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_CHANGE_H_
