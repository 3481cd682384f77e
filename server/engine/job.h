#ifndef GATHERD_SERVER_ENGINE_JOB_H_
#define GATHERD_SERVER_ENGINE_JOB_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "server/engine/caller.h"
#include "server/engine/engine.h"
#include "server/engine/explainer.h"
#include "server/engine/program.h"

namespace gatherd {

// What a request that succeeded has done, beside filling its Sink.
struct Outcome {
  std::vector<ResidentPtr> stored = {};
  std::vector<ExplainedGroup> explanation = {};  // If the program asked for it.
  std::vector<uint32_t> written =
      {};  // These two are as in gatherd.v1.Written.
  uint64_t history = 0;
};

// For the metrics and the log.
struct Usage {
  absl::string_view device = "";  // The first accelerator, or else the CPU.
  int64_t bytes_received = 0;     // These two stay 0 if the request fails.
  int64_t bytes_returned = 0;
};

// Takes one request through the server, for every front end. Only its last act
// changes anything, so a failure or a stop leaves nothing behind. All of its
// memory is free by the time that it ends. The arguments must outlive it.
Task<absl::StatusOr<Outcome>> RunJob(Engine& engine, const Program& program,
                                     Caller& caller, const Requester& requester,
                                     Usage& usage);

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_JOB_H_
