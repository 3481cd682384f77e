#include "server/inference/service.h"

#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "inference/inference.grpc.pb.h"
#include "server/inference/models.h"
#include "server/inference/translate.h"
#include "server/rpc/health.h"
#include "server/rpc/run.h"

namespace gatherd::oip {
namespace {

using Generated = inference::GRPCInferenceService;
using Raw = WithMethods<Generated::Service, Generated::WithRawMethod_ServerLive,
                        Generated::WithRawMethod_ServerReady,
                        Generated::WithRawMethod_ServerMetadata,
                        Generated::WithRawMethod_ModelReady,
                        Generated::WithRawMethod_ModelMetadata,
                        Generated::WithRawMethod_ModelConfig,
                        Generated::WithRawMethod_RepositoryIndex,
                        Generated::WithRawMethod_ModelInfer,
                        Generated::WithRawMethod_ModelStreamInfer>;

using inference::ModelInferRequest;
using inference::ModelInferResponse;
using inference::ModelStreamInferResponse;

// Probes carry no token, so these two ask for none.

Task<absl::Status> ServerLive(Frontend& /*frontend*/, Call& call,
                              UnaryResponder& responder) {
  inference::ServerLiveResponse response;
  response.set_live(true);
  responder.Finish(wire::Encode(response), grpc::Status::OK,
                   call.write.Start());
  co_return absl::OkStatus();
}

Task<absl::Status> ServerReady(Frontend& frontend, Call& call,
                               UnaryResponder& responder) {
  inference::ServerReadyResponse response;
  response.set_ready(HealthOf(frontend, "") == HealthResponse::SERVING);
  responder.Finish(wire::Encode(response), grpc::Status::OK,
                   call.write.Start());
  co_return absl::OkStatus();
}

template <typename Method, typename Request, typename Response>
void ServeDescription(Frontend& frontend, Queue& queue, Method method,
                      const char* op,
                      absl::StatusOr<Response> (*answer)(const Engine&,
                                                         const Request&)) {
  ServeUnary(frontend, queue, method, op,
             Parsing<Request>([answer](RequestScope& scope,
                                       const Request& request) -> Task<Answer> {
               co_return Encode(answer(scope.frontend.engine, request));
             }));
}

Task<Answer> ListModels(RequestScope& scope,
                        const inference::RepositoryIndexRequest& request) {
  co_await scope.frontend.engine.threads.Enter();
  co_return Encode(RepositoryIndex(scope.frontend.engine, request,
                                   scope.frontend.options.max_message_size));
}

// Clients of Triton's streams wait until an answer says that it is the last.
ModelInferResponse FinalResponse() {
  ModelInferResponse response;
  (*response.mutable_parameters())["triton_final_response"].set_bool_param(
      true);
  return response;
}

// A ModelInferResponse that refers to the result's bytes.
absl::StatusOr<wire::MessageWriter> WriteResponse(
    const ModelInferRequest& request, const Tensor& result) {
  ModelInferResponse response;
  response.set_model_name(request.model_name());
  response.set_model_version(kVersion);
  response.set_id(request.id());
  ModelInferResponse::InferOutputTensor& output = *response.add_outputs();
  output.set_name(kOutput);
  GATHERD_ASSIGN_OR_RETURN(*output.mutable_datatype(),
                           DatatypeOf(result.dtype()));
  output.mutable_shape()->Assign(result.shape().begin(), result.shape().end());
  wire::MessageWriter writer(response.SerializeAsString());
  writer.AddBytes(ModelInferResponse::kRawOutputContentsFieldNumber,
                  {&result.buffer, 1});
  return writer;
}

Task<absl::StatusOr<wire::MessageWriter>> Infer(RequestScope& scope,
                                                ModelInferRequest& request) {
  const absl::StatusOr<Program> program =
      Translate(request, scope.frontend.engine.limits);
  if (!program.ok()) co_return program.status();
  const absl::StatusOr<WholeAnswer> answer = co_await RunWhole(scope, *program);
  if (!answer.ok()) co_return answer.status();
  co_return WriteResponse(request, answer->results.front());
}

Task<Answer> InferUnary(RequestScope& scope, ModelInferRequest& request) {
  absl::StatusOr<wire::MessageWriter> response = co_await Infer(scope, request);
  if (!response.ok()) co_return response.status();
  co_return response->Finish();
}

// The text is all that a client sees of an error on a stream.
grpc::ByteBuffer EncodeFailure(const absl::Status& status,
                               const std::string& id) {
  ModelStreamInferResponse response;
  response.set_error_message(
      absl::StrCat(absl::StatusCodeToString(status.code()), ": ",
                   status.message(), " (request ", RequestIdOf(status), ")"));
  *response.mutable_infer_response() = FinalResponse();
  response.mutable_infer_response()->set_id(id);
  return wire::Encode(response);
}

Task<absl::Status> InferStream(Frontend& frontend, Call& call,
                               RawStream& stream) {
  std::optional<std::string> id;  // Set once a request is let in and parsed.
  const auto infer = [&id](RequestScope& scope,
                           ModelInferRequest& request) -> Task<Answer> {
    id = request.id();
    absl::StatusOr<wire::MessageWriter> response =
        co_await Infer(scope, request);
    if (!response.ok()) co_return response.status();
    response->AddFields(FinalResponse().SerializeAsString());
    wire::MessageWriter writer;
    writer.AddMessage(ModelStreamInferResponse::kInferResponseFieldNumber,
                      *response);
    co_return writer.Finish();
  };
  for (grpc::ByteBuffer message;; id.reset()) {
    stream.Read(&message, call.read.Start());
    if (const bool received = co_await call.read.Wait(); !received) break;
    RequestScope scope(frontend, call, "infer");
    const Answer answer = co_await AnswerMessage<ModelInferRequest>(
        scope, wire::TakeSlices(message), infer);
    const absl::Status status = scope.Finish(answer.status());
    // A revoked token, a drain or an unreadable message ends the stream.
    if (!id) co_return status;
    // Waits only for the write before, so computing overlaps with sending.
    if (const bool open = co_await call.write.Wait(); !open) break;
    stream.Write(status.ok() ? *answer : EncodeFailure(status, *id),
                 call.write.Start());
  }
  co_return absl::OkStatus();
}

class InferenceService final : public Service {
 public:
  grpc::Service& grpc_service() override { return raw_; }

  void Accept(Frontend& frontend, Queue& queue) override {
    const auto bound = [this](auto method) {
      return std::bind_front(method, &raw_);
    };
    ServeCalls<UnaryResponder>(frontend, queue, bound(&Raw::RequestServerLive),
                               ServerLive);
    ServeCalls<UnaryResponder>(frontend, queue, bound(&Raw::RequestServerReady),
                               ServerReady);
    ServeDescription(frontend, queue, bound(&Raw::RequestServerMetadata),
                     "server_metadata", ServerMetadata);
    ServeDescription(frontend, queue, bound(&Raw::RequestModelReady),
                     "model_ready", ModelReady);
    ServeDescription(frontend, queue, bound(&Raw::RequestModelMetadata),
                     "model_metadata", ModelMetadata);
    ServeDescription(frontend, queue, bound(&Raw::RequestModelConfig),
                     "model_config", ModelConfig);
    ServeUnary(frontend, queue, bound(&Raw::RequestRepositoryIndex), "models",
               Parsing<inference::RepositoryIndexRequest>(ListModels));
    ServeUnary(frontend, queue, bound(&Raw::RequestModelInfer), "infer",
               Parsing<ModelInferRequest>(InferUnary));
    ServeCalls<RawStream>(frontend, queue, bound(&Raw::RequestModelStreamInfer),
                          InferStream);
  }

 private:
  Raw raw_;
};

}  // namespace

std::unique_ptr<Service> NewInferenceService() {
  return std::make_unique<InferenceService>();
}

}  // namespace gatherd::oip
