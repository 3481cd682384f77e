#include <functional>
#include <memory>

#include "absl/strings/str_cat.h"
#include "gatherd/v1/gatherd.grpc.pb.h"
#include "server/rpc/catalog.h"
#include "server/rpc/run.h"
#include "server/rpc/run_many.h"
#include "server/rpc/run_stream.h"
#include "server/rpc/service.h"

namespace gatherd {
namespace {

using Generated = v1::TensorService;
using Raw = WithMethods<
    Generated::Service, Generated::WithRawMethod_Run,
    Generated::WithRawMethod_RunStream, Generated::WithRawMethod_RunMany,
    Generated::WithRawMethod_OpenLease, Generated::WithRawMethod_Release,
    Generated::WithRawMethod_OpenArena, Generated::WithRawMethod_LendBlock,
    Generated::WithRawMethod_GetTensor, Generated::WithRawMethod_ListTensors,
    Generated::WithRawMethod_DropTensor, Generated::WithRawMethod_ListDevices,
    Generated::WithRawMethod_DescribeServer>;

enum class Work : char { kQuick, kSlow, kWrite };

template <typename Method, typename Request, typename Response>
void ServeCatalog(Frontend& frontend, Queue& queue, Method method,
                  const char* op,
                  absl::StatusOr<Response> (*answer)(Frontend&, const Request&),
                  Work work) {
  ServeUnary<Request>(
      frontend, queue, method, op,
      [answer, work](RequestScope& scope,
                     const Request& request) -> Task<Answer> {
        const absl::Status allowed =
            work == Work::kWrite ? scope.CheckMayWrite() : absl::OkStatus();
        if (!allowed.ok()) co_return allowed;
        co_await scope.frontend.engine.threads.Enter(work == Work::kQuick);
        co_return Encode(answer(scope.frontend, request));
      });
}

// Sends what `open` makes, and closes that when the call ends.
template <typename Method, typename Response>
void ServeHeldOpen(Frontend& frontend, Queue& queue, Method method,
                   const char* op,
                   absl::StatusOr<Response> (*open)(Frontend&, Call&),
                   void (*close)(Frontend&, const Call&, const Response&)) {
  ServeCalls<Writer>(
      frontend, queue, method,
      [op, open, close](Frontend& frontend, Call& call,
                        Writer& writer) -> Task<absl::Status> {
        absl::StatusOr<Response> opened;
        {
          RequestScope scope(frontend, call, op);
          const absl::Status allowed = scope.Authorize();
          opened = allowed.ok() ? open(frontend, call) : allowed;
          if (const absl::Status status = scope.Finish(opened.status());
              !status.ok())
            co_return status;
          writer.Write(wire::Encode(*opened), call.write.Start());
        }
        co_await call.end.Wait();
        co_await frontend.engine.threads
            .Enter();  // Freeing gigabytes takes a while.
        close(frontend, call, *opened);
        co_return absl::OkStatus();
      });
}

Task<Answer> LendBlock(RequestScope& scope,
                       const v1::LendBlockRequest& request) {
  if (request.size() <= 0) {
    co_return absl::InvalidArgumentError(
        absl::StrCat("size is ", request.size(), ", but must be above 0"));
  }
  const absl::StatusOr<std::shared_ptr<Arena>> found =
      scope.frontend.arenas.Find(request.arena());
  if (!found.ok()) co_return found.status();
  Arena& arena = **found;
  TimeSlice slice(scope.frontend.engine.threads, scope.call.client);
  const Arena::Hold block = co_await arena.Acquire(request.size(), slice);
  v1::LendBlockResponse response;
  if (block != nullptr) {
    arena.Lend(block, request.revocable());
    response.set_block(block->id);
  }
  co_return wire::Encode(response);
}

class TensorService final : public Service {
 public:
  grpc::Service& grpc_service() override { return raw_; }

  void Accept(Frontend& frontend, Queue& queue) override {
    const auto bound = [this](auto method) {
      return std::bind_front(method, &raw_);
    };
    ServeCalls<RawStream>(frontend, queue, bound(&Raw::RequestRunStream),
                          RunStream);
    ServeCalls<RawStream>(frontend, queue, bound(&Raw::RequestRunMany),
                          RunMany);
    ServeUnary<v1::RunRequest>(frontend, queue, bound(&Raw::RequestRun), "run",
                               RunUnary);
    ServeHeldOpen(frontend, queue, bound(&Raw::RequestOpenLease), "open_lease",
                  OpenLease, CloseLease);
    ServeCatalog(frontend, queue, bound(&Raw::RequestRelease), "release",
                 Release, Work::kSlow);
    ServeHeldOpen(frontend, queue, bound(&Raw::RequestOpenArena), "open_arena",
                  OpenArena, CloseArena);
    ServeUnary<v1::LendBlockRequest>(frontend, queue,
                                     bound(&Raw::RequestLendBlock),
                                     "lend_block", LendBlock);
    ServeCatalog(frontend, queue, bound(&Raw::RequestGetTensor), "tensor",
                 GetTensor, Work::kQuick);
    ServeCatalog(frontend, queue, bound(&Raw::RequestListTensors), "tensors",
                 ListTensors, Work::kSlow);
    ServeCatalog(frontend, queue, bound(&Raw::RequestDropTensor), "drop",
                 DropTensor, Work::kWrite);
    ServeCatalog(frontend, queue, bound(&Raw::RequestListDevices), "devices",
                 ListDevices, Work::kQuick);
    ServeCatalog(frontend, queue, bound(&Raw::RequestDescribeServer),
                 "describe_server", DescribeServer, Work::kQuick);
  }

 private:
  Raw raw_;
};

}  // namespace

std::unique_ptr<Service> NewTensorService() {
  return std::make_unique<TensorService>();
}

}  // namespace gatherd
