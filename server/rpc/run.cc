#include "server/rpc/run.h"

#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/wire/convert.h"
#include "proto/wire/frame.h"
#include "server/engine/inputs.h"
#include "server/rpc/program_messages.h"

namespace gatherd {
namespace {

// For the metrics and the log.
absl::string_view LabelOf(const Program& program) {
  if (program.explain) return "explain";
  if (!program.writes.empty()) return "write";
  if (program.steps.size() > 1) return "program";
  if (program.stores()) return "put";
  if (program.steps.size() == 1) return InfoOf(program.steps[0].op).name;
  return program.outputs.empty() ? "ping" : "get";
}

class WholeCaller final : public Caller {
 public:
  WholeCaller(const Frontend& frontend, const Program& program)
      : frontend_(frontend), program_(program) {}

  // Its message, and what gRPC buffers for it.
  int64_t BytesHeldWhileWaiting() const override {
    return 2 * SentBytes(program_) + kWindowBytes;
  }

  Task<absl::Status> Receive(std::span<const Buffer> inputs) override {
    int64_t size = 0;
    for (const Buffer& input : inputs) size += input.size();
    co_return size == 0 ? absl::OkStatus() : MissingChunksError(0, size);
  }

  Task<absl::StatusOr<Sink*>> OpenSink(std::span<const TensorType> types,
                                       int64_t bytes, bool /*accelerated*/,
                                       TimeSlice& slice) override {
    GATHERD_CO_RETURN_IF_ERROR(
        CheckLimit("bytes of results for one message", bytes,
                   frontend_.options.max_message_size,
                   "--max-message-size; use RunStream for more"));
    co_await slice.Spend(CostOfBytes(bytes));
    GATHERD_CO_ASSIGN_OR_RETURN(const Buffer buffer,
                                frontend_.engine.pool.Allocate(bytes));
    co_return LayOut(types, buffer);
  }

  std::vector<Tensor> TakeResults() { return std::move(results_); }

 private:
  Sink* LayOut(std::span<const TensorType> types, const Buffer& buffer) {
    for (int64_t offset = 0; const TensorType& type : types) {
      results_.push_back({type, buffer.Part(offset, type.byte_size())});
      offset += type.byte_size();
    }
    return &sink_.emplace(buffer, /*alignment=*/1);
  }

  const Frontend& frontend_;
  const Program& program_;
  std::vector<Tensor> results_;
  std::optional<MemorySink> sink_;
};

grpc::ByteBuffer EncodeResponse(const Program& program,
                                const WholeAnswer& answer) {
  wire::MessageWriter writer;
  for (const Tensor& result : answer.results) {
    v1::Tensor type;
    wire::WriteType(result.type, type);
    wire::MessageWriter tensor(type.SerializeAsString());
    tensor.AddBytes(v1::Tensor::kDataFieldNumber, {&result.buffer, 1});
    writer.AddMessage(v1::RunResponse::kResultsFieldNumber, tensor);
  }
  v1::Outcome outcome;
  WriteOutcome(program, answer.outcome, outcome);
  v1::RunResponse rest;
  rest.mutable_stored()->Swap(outcome.mutable_stored());
  rest.set_allocated_explanation(outcome.release_explanation());
  rest.set_allocated_written(outcome.release_written());
  writer.AddFields(rest.SerializeAsString());
  return writer.Finish();
}

}  // namespace

absl::StatusOr<OpenedRequest> OpenRequest(const Frontend& frontend,
                                          const v1::RunRequest& request) {
  OpenedRequest opened;
  if (!request.arena().empty()) {
    GATHERD_ASSIGN_OR_RETURN(opened.arena,
                             frontend.arenas.Find(request.arena()));
  }
  if (request.input_block() != 0) {
    if (opened.arena == nullptr)
      return absl::InvalidArgumentError("input_block is set, but arena is not");
    GATHERD_ASSIGN_OR_RETURN(opened.input_block,
                             opened.arena->FindLent(request.input_block()));
  }
  SharedInputs shared;
  if (opened.input_block != nullptr) shared.block = opened.input_block->memory;
  if (request.has_gpu()) {
    if (opened.arena == nullptr)
      return absl::InvalidArgumentError("gpu is set, but arena is not");
    GATHERD_ASSIGN_OR_RETURN(
        opened.gpu,
        GpuSlots::Open(request.gpu(), *opened.arena, frontend.engine.devices));
    shared.gpu_slot = opened.gpu->inputs();
  }
  GATHERD_ASSIGN_OR_RETURN(
      opened.program,
      ReadProgram(request, frontend.engine.limits, std::move(shared)));
  return opened;
}

Task<absl::StatusOr<Outcome>> RunProgram(RequestScope& scope,
                                         const Program& program,
                                         Caller& caller) {
  scope.record.op = LabelOf(program);
  if (program.changes()) GATHERD_CO_RETURN_IF_ERROR(scope.CheckMayWrite());
  co_return co_await RunJob(scope.frontend.engine, program, caller,
                            scope.requester, scope.record.usage);
}

absl::Status MissingChunksError(int64_t received, int64_t size) {
  return absl::InvalidArgumentError(
      absl::StrCat("the chunks have ", received,
                   " bytes, but the streamed inputs take ", size));
}

Task<absl::StatusOr<WholeAnswer>> RunWhole(RequestScope& scope,
                                           const Program& program) {
  WholeCaller caller(scope.frontend, program);
  WholeAnswer answer;
  GATHERD_CO_ASSIGN_OR_RETURN(answer.outcome,
                              co_await RunProgram(scope, program, caller));
  answer.results = caller.TakeResults();
  co_return std::move(answer);
}

Task<Answer> RunUnary(RequestScope& scope, const v1::RunRequest& request) {
  GATHERD_CO_ASSIGN_OR_RETURN(const OpenedRequest opened,
                              OpenRequest(scope.frontend, request));
  GATHERD_CO_ASSIGN_OR_RETURN(const WholeAnswer answer,
                              co_await RunWhole(scope, opened.program));
  co_return EncodeResponse(opened.program, answer);
}

}  // namespace gatherd
