// Linked into the programs that ThreadSanitizer checks. gRPC and oneTBB are not
// instrumented, so the order that they guarantee is invisible without this.

#include <dlfcn.h>

#include "grpc/grpc.h"
#include "tbb/global_control.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" void __tsan_acquire(void* address);
extern "C" void __tsan_release(void* address);

namespace {

// Kernels only write ranges that do not overlap.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
const tbb::global_control kOneKernelThread(
    tbb::global_control::max_allowed_parallelism, 1);

template <typename Function>
Function* Real(Function& /*ours*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

// Starting an operation comes before its tag leaves the queue.

[[gnu::visibility("default")]] grpc_call_error grpc_call_start_batch(
    grpc_call* call, const grpc_op* ops, size_t nops, void* tag,
    void* reserved) {
  __tsan_release(tag);
  return Real(grpc_call_start_batch, "grpc_call_start_batch")(call, ops, nops,
                                                              tag, reserved);
}

[[gnu::visibility("default")]] grpc_event grpc_completion_queue_next(
    grpc_completion_queue* cq, gpr_timespec deadline, void* reserved) {
  const grpc_event event =
      Real(grpc_completion_queue_next, "grpc_completion_queue_next")(
          cq, deadline, reserved);
  if (event.type == GRPC_OP_COMPLETE) __tsan_acquire(event.tag);
  return event;
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
