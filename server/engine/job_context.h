#ifndef GATHERD_SERVER_ENGINE_JOB_CONTEXT_H_
#define GATHERD_SERVER_ENGINE_JOB_CONTEXT_H_

#include "server/async/thread_pool.h"
#include "server/engine/engine.h"
#include "server/engine/program.h"

namespace gatherd {

// What every stage of one request needs.
struct JobContext {
  Engine& engine;
  const Program& program;
  const Requester& requester;
  TimeSlice slice{engine.threads, requester.client};
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_JOB_CONTEXT_H_
