#include "server/rpc/program_messages.h"

#include <algorithm>
#include <iterator>
#include <span>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "proto/wire/convert.h"
#include "proto/wire/shared_memory.h"
#include "server/engine/item.h"
#include "server/rpc/catalog.h"

namespace gatherd {
namespace {

absl::StatusOr<Input> ReadInline(const v1::Tensor& message) {
  GATHERD_ASSIGN_OR_RETURN(TensorType type, wire::ReadType(message));
  GATHERD_RETURN_IF_ERROR(CheckPayloadSize(type, std::ssize(message.data())));
  return Tensor{std::move(type),
                Buffer::Borrow(std::as_bytes(std::span(message.data())))};
}

absl::StatusOr<Input> ReadResident(const v1::TensorRef& message) {
  ResidentRef ref;
  GATHERD_ASSIGN_OR_RETURN(ref.key, ReadRef(message));
  if (message.has_written_in()) ref.written_in = message.written_in();
  return ref;
}

// Returns the space that a tensor takes at the start of `room` bytes.
absl::StatusOr<int64_t> SpaceFor(const TensorType& type, int64_t room) {
  const int64_t size = type.byte_size();
  if (size <= room) return std::min(wire::SpaceInBlock(size), room);
  return absl::InvalidArgumentError(absl::StrCat(
      "it takes ", size, " bytes, but the block has only ", room, " left"));
}

absl::StatusOr<Input> TakeFrom(Buffer& block, const TensorType& type) {
  GATHERD_ASSIGN_OR_RETURN(const int64_t space, SpaceFor(type, block.size()));
  Tensor tensor{type, block.Part(0, type.byte_size())};
  block = block.Part(space, block.size() - space);
  return tensor;
}

absl::StatusOr<Input> TakeFrom(DeviceSlot& slot, const TensorType& type) {
  GATHERD_ASSIGN_OR_RETURN(const int64_t space, SpaceFor(type, slot.size));
  if (space == 0) return type;  // It has no bytes, so it may be anywhere.
  DeviceTensor tensor{type, slot};
  slot.offset += space;
  slot.size -= space;
  return tensor;
}

// Takes the input's bytes off the front of `shared`, if they lie there.
absl::StatusOr<Input> ReadInput(const v1::Input& message, const Limits& limits,
                                SharedInputs& shared) {
  GATHERD_RETURN_IF_ERROR(limits.CheckRank(
      std::max({message.tensor().shape_size(), message.streamed().shape_size(),
                message.on_gpu().shape_size()})));
  if (message.has_resident()) return ReadResident(message.resident());
  if (message.has_tensor()) return ReadInline(message.tensor());
  if (message.has_on_gpu()) {
    if (!shared.gpu_slot)
      return absl::InvalidArgumentError(
          "it is on_gpu, but gpu.inputs is not set");
    GATHERD_ASSIGN_OR_RETURN(const TensorType type,
                             wire::ReadType(message.on_gpu()));
    return TakeFrom(*shared.gpu_slot, type);
  }
  if (!message.has_streamed()) {
    return absl::InvalidArgumentError(
        "it is empty, but needs tensor, streamed or resident");
  }
  GATHERD_ASSIGN_OR_RETURN(TensorType type, wire::ReadType(message.streamed()));
  if (!shared.block) return type;
  return TakeFrom(*shared.block, type);
}

Slice ReadSlice(const v1::Slice& message) {
  Slice slice;
  if (message.has_start()) slice.start = message.start();
  if (message.has_stop()) slice.stop = message.stop();
  if (message.has_step()) slice.step = message.step();
  return slice;
}

absl::Status ReadKey(const v1::Index& index, Step& step) {
  auto& key = step.key;
  key.reserve(index.key_size());
  for (const v1::KeyItem& item : index.key()) {
    switch (item.item_case()) {
      case v1::KeyItem::kInteger:
        key.emplace_back(item.integer());
        break;
      case v1::KeyItem::kSlice:
        key.emplace_back(ReadSlice(item.slice()));
        break;
      case v1::KeyItem::kNewAxis:
        key.emplace_back(NewAxis());
        break;
      case v1::KeyItem::kEllipsis:
        key.emplace_back(Ellipsis());
        break;
      case v1::KeyItem::kFlag:
        key.emplace_back(item.flag());
        break;
      case v1::KeyItem::kArray:
        key.emplace_back(ValueNumber{item.array()});
        break;
      case v1::KeyItem::ITEM_NOT_SET:
        return InvalidKeyError(absl::StrCat(
            "key[", key.size(), "] is empty, but needs one of its fields"));
    }
  }
  return absl::OkStatus();
}

absl::Status ReadBags(const v1::EmbeddingBag& message,
                      BasicBags<uint32_t>& bags) {
  if (!v1::EmbeddingBag::Mode_IsValid(message.mode())) {
    return absl::InvalidArgumentError(
        absl::StrCat("mode is ", int{message.mode()},
                     ", but must be sum (1), mean (2) or max (3)"));
  }
  bags.indices = message.indices();
  if (message.has_offsets()) bags.offsets = message.offsets();
  if (message.mode() != v1::EmbeddingBag::MODE_UNSPECIFIED)
    bags.mode = static_cast<BagMode>(message.mode());
  if (message.has_per_sample_weights())
    bags.per_sample_weights = message.per_sample_weights();
  bags.include_last_offset = message.include_last_offset();
  if (message.has_padding_idx()) bags.padding_idx = message.padding_idx();
  return absl::OkStatus();
}

absl::Status ReadOp(const v1::Step& message, Step& step) {
  const auto along_axis = [&](Op op, const auto& arguments) {
    step.op = op;
    step.dim = arguments.dim();
    step.index = arguments.index();
    return absl::OkStatus();
  };
  const auto triangle = [&](Op op, const v1::Triangle& arguments) {
    step.op = op;
    step.diagonal = arguments.diagonal();
    return absl::OkStatus();
  };
  switch (message.op_case()) {
    case v1::Step::kIndex:
      step.op = Op::kIndex;
      return ReadKey(message.index(), step);
    case v1::Step::kIndexSelect:
      return along_axis(Op::kIndexSelect, message.index_select());
    case v1::Step::kGather:
      return along_axis(Op::kGather, message.gather());
    case v1::Step::kTril:
      return triangle(Op::kTril, message.tril());
    case v1::Step::kTriu:
      return triangle(Op::kTriu, message.triu());
    case v1::Step::kEmbeddingBag:
      step.op = Op::kEmbeddingBag;
      return ReadBags(message.embedding_bag(), step.bags);
    case v1::Step::OP_NOT_SET:
      break;
  }
  return absl::InvalidArgumentError("the step needs " + ListOps());
}

absl::Status ReadStep(const v1::Step& message, Step& step) {
  if (!v1::Convention_IsValid(message.convention())) {
    return absl::InvalidArgumentError(
        absl::StrCat("convention is ", int{message.convention()},
                     ", but must be NumPy's (1) or PyTorch's (2)"));
  }
  step.data = message.data();
  step.convention = message.conventions_must_agree()
                        ? Convention::kBoth
                        : wire::ReadConvention(message.convention());
  step.device = message.device();
  step.scope = message.scope();
  return ReadOp(message, step);
}

absl::Status ReadOutput(const v1::Output& message, const Limits& limits,
                        Output& output) {
  output.value = message.value();
  if (!message.has_store()) return absl::OkStatus();
  const v1::Output::Store& store = message.store();
  GATHERD_RETURN_IF_ERROR(limits.CheckName(store.name()));
  output.store = {store.name(), store.device(),
                  wire::ReadConvention(store.convention())};
  return absl::OkStatus();
}

absl::Status ReadWrites(const v1::RunRequest& request, const Limits& limits,
                        Program& program) {
  constexpr int64_t kLongestWriter = 64;
  GATHERD_RETURN_IF_ERROR(CheckLimit(
      "steps and writes", request.steps_size() + request.writes_size(),
      limits.steps, "--max-steps"));
  for (int n = 0; const v1::Write& message : request.writes()) {
    GATHERD_RETURN_IF_ERROR(
        InItem("write", n++,
               limits.CheckKeyItems(message.where().index().key_size())));
    WriteStep& write = program.writes.emplace_back();
    write.where.malformed = ReadStep(message.where(), write.where);
    write.values = message.values();
    if (message.has_add()) write.alpha = 1;
    if (message.add().has_integer()) write.alpha = message.add().integer();
    if (message.add().has_real()) write.alpha = message.add().real();
  }
  if (!request.has_write_id()) return absl::OkStatus();
  const v1::WriteId& id = request.write_id();
  if (id.writer().empty() || std::ssize(id.writer()) > kLongestWriter) {
    return absl::InvalidArgumentError(
        absl::StrCat("write_id.writer has ", id.writer().size(),
                     " bytes, but must have 1 to ", kLongestWriter));
  }
  program.write_id = {id.writer(), id.number(), id.history()};
  return absl::OkStatus();
}

void WritePass(const ExplainedPass& pass, v1::Pass& message) {
  message.set_step(pass.step);
  message.set_op(std::string(InfoOf(pass.op).name));
  wire::WriteType(pass.type, *message.mutable_type());
  message.set_device(pass.device);
  message.set_reason(pass.reason);
  message.set_allocated(pass.allocated);
  message.set_kernel(pass.kernel);
  message.set_bytes_moved(pass.bytes_moved);
  message.set_index_bytes(pass.index_bytes);
}

}  // namespace

absl::StatusOr<Program> ReadProgram(const v1::RunRequest& request,
                                    const Limits& limits, SharedInputs shared) {
  GATHERD_RETURN_IF_ERROR(limits.CheckInputs(request.inputs_size()));
  GATHERD_RETURN_IF_ERROR(InItem(
      "step", limits.steps,
      CheckLimit("steps", request.steps_size(), limits.steps, "--max-steps")));
  GATHERD_RETURN_IF_ERROR(CheckLimit("outputs", request.outputs_size(),
                                     limits.outputs, "--max-outputs"));
  Program program{.lease = request.lease(),
                  .ticket = request.ticket(),
                  .explain = request.explain()};
  program.inputs.reserve(request.inputs_size());
  for (const v1::Input& message : request.inputs()) {
    absl::StatusOr<Input> input = ReadInput(message, limits, shared);
    if (!input.ok())
      return InItem("input", std::ssize(program.inputs), input.status());
    program.inputs.push_back(*std::move(input));
  }
  program.steps.resize(request.steps_size());
  for (int n = 0; n < request.steps_size(); ++n) {
    const v1::Step& step = request.steps(n);
    GATHERD_RETURN_IF_ERROR(
        InItem("step", n, limits.CheckKeyItems(step.index().key_size())));
    program.steps[n].malformed = ReadStep(step, program.steps[n]);
  }
  program.outputs.resize(request.outputs_size());
  for (int n = 0; n < request.outputs_size(); ++n) {
    GATHERD_RETURN_IF_ERROR(
        InItem("output", n,
               ReadOutput(request.outputs(n), limits, program.outputs[n])));
  }
  GATHERD_RETURN_IF_ERROR(ReadWrites(request, limits, program));
  return program;
}

void WriteOutcome(const Program& program, const Outcome& outcome,
                  v1::Outcome& message) {
  for (const ResidentPtr& resident : outcome.stored)
    *message.add_stored() = Describe(*resident);
  if (!outcome.written.empty()) {
    v1::Written& written = *message.mutable_written();
    written.mutable_inputs()->Assign(outcome.written.begin(),
                                     outcome.written.end());
    written.set_history(outcome.history);
  }
  if (!program.explain) return;
  v1::Explanation& explanation = *message.mutable_explanation();
  for (const ExplainedGroup& group : outcome.explanation) {
    v1::Group& written = *explanation.add_groups();
    written.set_scope(group.scope);
    written.mutable_steps()->Assign(group.steps.begin(), group.steps.end());
    for (const ExplainedPass& pass : group.passes)
      WritePass(pass, *written.add_passes());
  }
}

}  // namespace gatherd
