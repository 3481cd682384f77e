// The asynchronous core, which every kind of call runs on. A Stream never
// blocks: it starts gRPC operations, and whoever polls its completion queue
// hands the tags back through Stream::Dispatch.

#ifndef GATHERD_CLIENT_CPP_INTERNAL_STREAM_H_
#define GATHERD_CLIENT_CPP_INTERNAL_STREAM_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "grpcpp/client_context.h"
#include "grpcpp/generic/generic_stub.h"
#include "grpcpp/support/byte_buffer.h"

namespace gatherd::internal {

// One request and its answer: what to send, and what to make of what arrives.
class Exchange {
 public:
  virtual ~Exchange() = default;

  // The next message, or nothing if all are sent or it needs an answer first.
  // There is at least one.
  virtual std::optional<grpc::ByteBuffer> Next() = 0;

  virtual bool all_sent() const = 0;

  // An error cancels the stream.
  virtual absl::Status Receive(const grpc::ByteBuffer& message) = 0;

  virtual bool answered() const = 0;
};

// One gRPC call, which carries one exchange at a time. Not thread-safe.
class Stream {
 public:
  enum class Requests : char { kOne, kMany };

  // `method` is one of TensorService's, or a whole path.
  Stream(grpc::GenericStub& stub, grpc::CompletionQueue& queue,
         const std::string& method, const std::string& authorization,
         Requests requests);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  // Needs a stream that is neither busy nor ended. `exchange` must live until
  // the stream is no longer busy, or is cancelled.
  void Begin(Exchange& exchange);

  // Ends the call and lets go of the exchange. The stream is busy until gRPC
  // has returned its tags.
  void Cancel(absl::Status reason);

  static void Dispatch(void* tag, bool ok);

  // Whether gRPC holds a tag. A busy stream must not be destroyed.
  bool busy() const {
    return write_.pending || read_.pending || finish_.pending;
  }

  // Why the call ended, once it is not busy.
  const absl::Status& status() const { return status_; }

 private:
  struct Tag {
    void* Start() {
      pending = true;
      return this;
    }

    Stream* stream;
    void (Stream::*on_done)(bool ok);
    bool pending = false;
  };

  void WriteNext(bool ok);
  void OnRead(bool ok);
  void OnFinish(bool ok);
  void Finish();

  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> call_;
  const Requests requests_;
  Exchange* exchange_ = nullptr;
  Tag write_{this, &Stream::WriteNext};
  Tag read_{this, &Stream::OnRead};
  Tag finish_{this, &Stream::OnFinish};
  grpc::ByteBuffer received_;
  grpc::Status grpc_status_;
  bool ended_ = false;
  absl::Status status_;
};

}  // namespace gatherd::internal

#endif  // GATHERD_CLIENT_CPP_INTERNAL_STREAM_H_
