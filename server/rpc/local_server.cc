#include "server/rpc/local_server.h"

#include <algorithm>
#include <chrono>
#include <functional>
#include <string>
#include <utility>

#include "absl/hash/hash.h"
#include "absl/strings/str_cat.h"
#include "base/socket.h"
#include "server/rpc/poller.h"
#include "server/rpc/tensor_service.h"

namespace gatherd {
namespace {

class LocalCall final : public Call, public MessageStream {
 public:
  LocalCall(Frontend& frontend, const v1::LocalHello& hello,
            local::Stream& stream)
      : Call(frontend.calls), stream_(stream) {
    on_unix_socket = is_local = true;
    client = absl::HashOf(this);
    Present(hello.authorization(), frontend.tokens);
    stream.NotifyWhenEnded(end);
  }
  ~LocalCall() override { Unlist(); }

  std::string Peer() const override {
    return absl::StrCat("local:", PeerOf(stream_.socket()).pid);
  }
  void Cancel(const absl::Status& reason) override { stream_.End(reason); }
  Operation::Awaiter Sleep(std::chrono::milliseconds /*time*/) override {
    stream_.loop().Visit(visit_);
    return visit_.Wait();
  }

  Operation::Awaiter Read() override {
    stream_.Read(read);
    return read.Wait();
  }
  wire::Slices TakeMessage() override { return stream_.TakeMessage(); }
  void Write(wire::MessageWriter& message) override {
    stream_.Write(message, write);
  }

 private:
  local::Stream& stream_;
  Operation visit_;
};

Detached ServeLocalCall(Frontend& frontend, v1::LocalHello hello,
                        std::shared_ptr<local::Stream> stream) {
  if (!frontend.local_address.IsKey(hello.key())) {
    stream->End(absl::PermissionDeniedError("that is not the key"));
    co_return;
  }
  stream->Accept();
  LocalCall call(frontend, hello, *stream);
  const absl::Status status =
      co_await ServeTensorMethod(hello.method(), frontend, call, call);
  co_await call.write.Wait();
  stream->End(status);
  co_await call.end.Wait();
}

}  // namespace

absl::StatusOr<std::unique_ptr<LocalServer>> LocalServer::Start(
    Frontend& frontend, int threads, int64_t buffer_bytes) {
  auto server = std::make_unique<LocalServer>();
  GATHERD_ASSIGN_OR_RETURN(server->listener_,
                           ListenUnix('\0' + frontend.local_address.socket()));
  const local::Loop::Options options{
      .serve = std::bind_front(ServeLocalCall, std::ref(frontend)),
      .may_spin = [&] { return !frontend.engine.threads.busy(); },
      .on_start = AskForShortSlices,
      .after_work = [&] { frontend.calls.NoteChange(); },
      .message_bytes = frontend.options.max_message_size,
      .held_bytes =
          std::max(buffer_bytes / threads, frontend.options.max_message_size)};
  for (int n = 0; n < threads; ++n) {
    GATHERD_ASSIGN_OR_RETURN(server->loops_.emplace_back(),
                             local::Loop::Start(options));
  }
  return server;
}

void LocalServer::Take(UniqueFd connection) {
  loops_[taken_++ % loops_.size()]->Add(std::move(connection));
}

void LocalServer::Close() {
  listener_ = {};
  for (const auto& loop : loops_)
    loop->Close(absl::UnavailableError("the server has stopped"));
}

}  // namespace gatherd
