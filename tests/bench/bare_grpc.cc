// The floor for a lookup over gRPC from Python: one open stream, raw bytes both
// ways, and a server that sends the same answer to everything.

#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "grpcpp/generic/async_generic_service.h"
#include "grpcpp/generic/generic_stub.h"
#include "grpcpp/grpcpp.h"
#include "nanobind/nanobind.h"
#include "nanobind/stl/string.h"

namespace {

namespace nb = nanobind;

// Each is a tag: of its acceptance, and then of its reads.
struct Served {
  grpc::GenericServerContext context;
  grpc::GenericServerAsyncReaderWriter stream{&context};
  grpc::ByteBuffer request;
};

// Never returns.
void Serve(const std::string& address, size_t answer_bytes) {
  grpc::AsyncGenericService service;
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, grpc::InsecureServerCredentials());
  builder.RegisterAsyncGenericService(&service);
  const auto queue = builder.AddCompletionQueue();
  const auto server = builder.BuildAndStart();
  const grpc::Slice bytes(std::string(answer_bytes, '\0'));
  const grpc::ByteBuffer answer(&bytes, 1);

  std::vector<std::unique_ptr<Served>> calls;
  const auto accept = [&] {
    Served& next = *calls.emplace_back(std::make_unique<Served>());
    service.RequestCall(&next.context, &next.stream, queue.get(), queue.get(),
                        &next);
  };
  accept();
  void* tag = nullptr;
  for (bool ok = false; queue->Next(&tag, &ok);) {
    if (tag == nullptr || !ok) continue;
    auto& call = *static_cast<Served*>(tag);
    if (&call == calls.back().get()) {
      accept();
    } else {
      call.stream.Write(answer, nullptr);
    }
    call.stream.Read(&call.request, &call);
  }
}

class Caller {
 public:
  explicit Caller(const std::string& address)
      : stub_(
            grpc::CreateChannel(address, grpc::InsecureChannelCredentials())) {
    context_.set_wait_for_ready(true);
    stream_ = stub_.PrepareCall(&context_, "/Bare/Call", &queue_);
    stream_->StartCall(this);
    Await();
  }

  nb::bytes Call(const nb::bytes& request) {
    grpc::Slice whole;
    std::ignore = Exchange(request).DumpToSingleSlice(&whole);
    return nb::bytes(whole.begin(), whole.size());
  }

  // Copies the answer just once, into memory that it reuses.
  size_t CallAndKeep(const nb::bytes& request) {
    const grpc::ByteBuffer answer = Exchange(request);
    const nb::gil_scoped_release unlocked;
    std::vector<grpc::Slice> slices;
    std::ignore = answer.Dump(&slices);
    kept_.clear();
    for (const grpc::Slice& slice : slices) kept_.append_range(slice);
    return kept_.size();
  }

 private:
  grpc::ByteBuffer Exchange(const nb::bytes& request) {
    const grpc::Slice bytes(request.data(), request.size());
    const nb::gil_scoped_release unlocked;
    grpc::ByteBuffer answer;
    stream_->Write(grpc::ByteBuffer(&bytes, 1), this);
    stream_->Read(&answer, this);
    Await();
    Await();
    return answer;
  }

  void Await() {
    void* tag = nullptr;
    bool ok = false;
    if (!queue_.Next(&tag, &ok) || !ok)
      throw nb::value_error("the stream ended");
  }

  grpc::GenericStub stub_;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
  std::vector<uint8_t> kept_;
};

}  // namespace

NB_MODULE(bare_grpc, module) {
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  module.def("serve", Serve);
  nb::class_<Caller>(module, "Caller")
      .def(nb::init<std::string>())
      .def("call", &Caller::Call)
      .def("call_and_keep", &Caller::CallAndKeep);
}
