#include "client/relay/serve.h"

#include <cstdlib>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "base/socket.h"
#include "base/status.h"
#include "base/task.h"
#include "client/cpp/internal/grpc_medium.h"
#include "client/cpp/internal/replicas.h"
#include "grpcpp/channel.h"
#include "proto/local/loop.h"

namespace gatherd {
namespace {

using internal::ChannelPtr;

constexpr int kControlSocket = 3;

// The server's side of the relay. Thread-safe.
class Upstream {
 public:
  Upstream(internal::Endpoint endpoint, bool spreads)
      : endpoint(std::move(endpoint)), spreads_(spreads) {}

  // A call that lasts gets a socket of its own, as it would without a relay.
  ChannelPtr ChannelFor(absl::string_view method) {
    const MutexLock lock(mutex_);
    const bool failed = std::exchange(failed_, false);
    if (spreads_) return replicas_.Channel(failed);
    if (latest_ == nullptr || failed || method == "RunMany" ||
        method == "OpenLease")
      latest_ = endpoint.OpenChannel();
    return latest_;
  }

  void NoteFailure() {
    const MutexLock lock(mutex_);
    failed_ = true;
  }

  const internal::Endpoint endpoint;
  grpc::CompletionQueue queue;

 private:
  const bool spreads_;
  internal::Replicas replicas_{endpoint};
  Mutex mutex_;
  ChannelPtr latest_ ABSL_GUARDED_BY(mutex_);
  bool failed_ ABSL_GUARDED_BY(mutex_) = false;
};

// Its three coroutines keep it.
struct RelayedCall {
  RelayedCall(Upstream& upstream, const v1::LocalHello& hello,
              std::shared_ptr<local::Stream> stream)
      : upstream(upstream),
        stream(std::move(stream)),
        channel(upstream.ChannelFor(hello.method())),
        call(internal::StartGrpcCall(channel, hello.method(),
                                     hello.authorization(), context,
                                     upstream.queue)) {}

  Upstream& upstream;
  const std::shared_ptr<local::Stream> stream;
  const ChannelPtr channel;
  grpc::ClientContext context;
  const std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call;
};

Detached RelayAnswers(std::shared_ptr<RelayedCall> relayed) {
  Operation read;
  Operation write;
  for (grpc::ByteBuffer bytes;;) {
    relayed->call->Read(&bytes, read.Start());
    const bool received = co_await read.Wait();
    co_await write.Wait();
    if (!received) break;
    wire::MessageWriter message(wire::TakeSlices(bytes));
    relayed->stream->Write(message, write);
  }
  grpc::Status finished;
  relayed->call->Finish(&finished, read.Start());
  co_await read.Wait();
  Upstream& upstream = relayed->upstream;
  const absl::Status status = upstream.endpoint.Diagnose(internal::WhyEnded(
      finished, relayed->context, upstream.endpoint, *relayed->channel));
  if (finished.error_code() == grpc::UNAVAILABLE) upstream.NoteFailure();
  relayed->stream->End(status);
}

Detached CancelAtEnd(std::shared_ptr<RelayedCall> relayed) {
  Operation end;
  relayed->stream->NotifyWhenEnded(end);
  co_await end.Wait();
  relayed->context.TryCancel();
}

Detached RelayRequests(Upstream& upstream, v1::LocalHello hello,
                       std::shared_ptr<local::Stream> stream) {
  stream->Accept();
  Operation read;
  Operation write;
  std::shared_ptr<RelayedCall> relayed;
  grpc::WriteOptions options;
  if (hello.method() != "RunMany") options.set_last_message();
  do {
    // Before the write has ended, which saves waking the loop for that.
    stream->Read(read);
    const bool received = co_await read.Wait();
    if (const bool written = co_await write.Wait(); !written || !received)
      break;
    const bool first = relayed == nullptr;
    if (first) relayed = std::make_shared<RelayedCall>(upstream, hello, stream);
    relayed->call->Write(wire::MessageWriter(stream->TakeMessage()).Finish(),
                         options, write.Start());
    if (first) {
      RelayAnswers(relayed);
      CancelAtEnd(relayed);
    }
  } while (!options.is_last_message());
  co_await write.Wait();
}

}  // namespace

absl::Status ServeAsRelay() {
  std::vector<std::string> saved;
  std::optional<SocketMessage> message;
  while ((message = ReceiveMessage(kControlSocket)) &&
         !message->attached.valid())
    saved.push_back(std::move(message->bytes));
  if (!message)
    return absl::InvalidArgumentError("only a forked client starts a relay");
  GATHERD_ASSIGN_OR_RETURN(internal::Endpoint endpoint,
                           internal::Endpoint::Restore(saved));
  Upstream upstream(std::move(endpoint), message->bytes == "replicas");
  GATHERD_ASSIGN_OR_RETURN(
      const std::unique_ptr<local::Loop> loop,
      local::Loop::Start(
          {.serve = std::bind_front(RelayRequests, std::ref(upstream)),
           // The owner and the network's thread have more use for a core.
           .may_spin = [] { return false; }}));
  const std::jthread network([&] {
    void* tag = nullptr;
    for (bool ok = false; upstream.queue.Next(&tag, &ok);)
      static_cast<Operation*>(tag)->Complete(ok);
  });
  for (; message; message = ReceiveMessage(kControlSocket))
    loop->Add(std::move(message->attached));
  std::_Exit(EXIT_SUCCESS);  // The server sees its calls end with the sockets.
}

}  // namespace gatherd
