#include "client/cpp/internal/request.h"

#include <algorithm>
#include <cstddef>
#include <utility>
#include <variant>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/utf8.h"
#include "client/cpp/internal/node.h"
#include "client/cpp/internal/session.h"
#include "proto/wire/convert.h"
#include "proto/wire/shared_memory.h"

namespace gatherd::internal {
namespace {

using Node = Expr::Node;
using Nodes = absl::InlinedVector<const Node*, 8>;
using Numbers = absl::flat_hash_map<const Node*, uint32_t>;

// Lists each node once, and gives it its place in the list as its number: the
// inputs, with those on a GPU and then the strided ones last, and then every
// step after its operands.
Nodes NumberNodes(std::span<const Expr> outputs, Numbers& numbers) {
  Nodes nodes;
  Nodes on_gpu;
  Nodes strided;
  Nodes steps;
  const auto list_for = [&](const Node& node) -> Nodes& {
    if (!node.operands.empty()) return steps;
    if (std::holds_alternative<GpuTensor>(node.what)) return on_gpu;
    return std::holds_alternative<StridedTensor>(node.what) ? strided : nodes;
  };
  // Each with the number of its operands visited so far.
  absl::InlinedVector<std::pair<const Node*, size_t>, 8> path;
  const auto enter = [&](const Expr& expr) {
    if (numbers.try_emplace(&expr.node()).second)
      path.emplace_back(&expr.node(), 0);
  };
  for (const Expr& output : outputs) {
    for (enter(output); !path.empty();) {
      auto& [node, visited] = path.back();
      if (visited < node->operands.size()) {
        enter(node->operands[visited++]);
      } else {
        list_for(*node).push_back(node);
        path.pop_back();
      }
    }
  }
  for (const Nodes* list : {&on_gpu, &strided, &steps})
    nodes.insert(nodes.end(), list->begin(), list->end());
  for (uint32_t number = 0; const Node* node : nodes) numbers[node] = number++;
  return nodes;
}

void Renumber(const Node& node, const Numbers& numbers, v1::Step& step) {
  const auto number = [&](uint32_t operand) {
    return numbers.at(&node.operands[operand].node());
  };
  step.set_data(number(0));
  if (step.has_index_select())
    step.mutable_index_select()->set_index(number(step.index_select().index()));
  if (step.has_gather())
    step.mutable_gather()->set_index(number(step.gather().index()));
  if (step.has_embedding_bag()) {
    v1::EmbeddingBag& bags = *step.mutable_embedding_bag();
    bags.set_indices(number(bags.indices()));
    if (bags.has_offsets()) bags.set_offsets(number(bags.offsets()));
    if (bags.has_per_sample_weights())
      bags.set_per_sample_weights(number(bags.per_sample_weights()));
  }
  if (!step.has_index()) return;
  for (v1::KeyItem& item : *step.mutable_index()->mutable_key()) {
    if (item.has_array()) item.set_array(number(item.array()));
  }
}

absl::Status AddStrided(const StridedTensor& tensor, Request& request) {
  const auto& [dtype, shape] = tensor.type;
  GATHERD_ASSIGN_OR_RETURN(const int64_t size, CheckedByteSize(dtype, shape));
  if (tensor.strides.size() != shape.size()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the strides ", FormatShape(tensor.strides),
                     " do not fit the shape ", FormatShape(shape)));
  }
  if (__builtin_add_overflow(request.input_bytes, size, &request.input_bytes))
    return absl::InvalidArgumentError("the inputs' sizes overflow int64");
  wire::WriteType(
      tensor.type,
      *request.first->mutable_request()->add_inputs()->mutable_streamed());
  request.strided.push_back(&tensor);
  return absl::OkStatus();
}

absl::Status AddOnGpu(const GpuTensor& tensor, Request& request) {
  // More than any GPU has, and little enough to add up.
  constexpr int64_t kLargest = int64_t{1} << 40;
  GATHERD_ASSIGN_OR_RETURN(
      const int64_t size,
      CheckedByteSize(tensor.type.dtype, tensor.type.shape));
  GATHERD_RETURN_IF_ERROR(CheckLimit("bytes in a GPU tensor", size, kLargest));
  v1::RunRequest& program = *request.first->mutable_request();
  request.on_gpu.push_back({program.inputs_size(), &tensor});
  wire::WriteType(tensor.type, *program.add_inputs()->mutable_on_gpu());
  return absl::OkStatus();
}

absl::Status AddResident(const RemoteTensor& handle, Session& session,
                         Request& request) {
  v1::RunRequest& program = *request.first->mutable_request();
  const uint32_t number = program.inputs_size();
  v1::TensorRef& ref = *program.add_inputs()->mutable_resident();
  GATHERD_ASSIGN_OR_RETURN(ref, RefTo(handle, session));
  if (handle.written_in == nullptr || !ref.has_name()) return absl::OkStatus();
  ref.set_written_in(*handle.written_in);
  if (ref.written_in() == 0)
    request.unwritten.push_back({number, handle.written_in});
  return absl::OkStatus();
}

absl::Status AddWrite(const Write& write, const Numbers& numbers,
                      v1::Write& message) {
  const Node& where = write.where.node();
  if (where.operands.empty())
    return absl::InvalidArgumentError(
        "a write's `where` must be an op on a handle");
  v1::Step& step = *message.mutable_where() = std::get<v1::Step>(where.what);
  step.clear_device();
  step.clear_scope();
  Renumber(where, numbers, step);
  message.set_values(numbers.at(&write.values.node()));
  if (!write.alpha) return absl::OkStatus();
  v1::Write::Add& add = *message.mutable_add();
  std::visit(Overloaded{[&](int64_t alpha) { add.set_integer(alpha); },
                        [&](double alpha) { add.set_real(alpha); }},
             *write.alpha);
  return absl::OkStatus();
}

// For a step or an output on `data`, which may have `named` its device.
void NoteDevice(const std::string& named, const Expr& data, Request& request) {
  const auto* handle = std::get_if<RemoteTensor>(&data.node().what);
  const std::string& device =
      named.empty() && handle != nullptr ? handle->device : named;
  if (request.accelerator.empty() && device != "cpu")
    request.accelerator = device;
}

// Whether the rows and their indices are both few bytes. That is a guess, since
// a name may get another tensor.
bool LooksFewRowsUp(const Node& node) {
  constexpr int64_t kSmallestRow = 32;
  if (node.operands.size() != 2) return false;
  const auto& step = std::get<v1::Step>(node.what);
  const auto* table = std::get_if<RemoteTensor>(&node.operands[0].node().what);
  const auto* ids = std::get_if<Tensor>(&node.operands[1].node().what);
  if (table == nullptr || ids == nullptr || table->type.shape.empty() ||
      (step.index().key_size() != 1 &&
       (!step.has_index_select() || step.index_select().dim() != 0)))
    return false;
  const int64_t row_bytes =
      table->type.byte_size() / std::max<int64_t>(table->type.shape.front(), 1);
  return ElementCount(ids->type.shape) <=
         wire::kSmallResultBytes / std::max(row_bytes, kSmallestRow);
}

}  // namespace

absl::StatusOr<Request> BuildRequest(const ProgramView& view,
                                     Session& session) {
  const auto& [results, stores, to, writes, stream] = view;
  absl::InlinedVector<Expr, 4> outputs(results.begin(), results.end());
  for (const Store& store : stores) outputs.push_back(store.value);
  const size_t output_count = outputs.size();
  for (const Write& write : writes) {
    const auto& operands = write.where.node().operands;
    outputs.insert(outputs.end(), operands.begin(), operands.end());
    outputs.push_back(write.values);
  }
  Request request;
  request.to = to;
  request.stream = stream;
  v1::RunRequest& program = *request.first->mutable_request();
  Numbers numbers(/*bucket_count=*/7);
  for (const Node* node : NumberNodes(outputs, numbers)) {
    if (const auto* tensor = std::get_if<Tensor>(&node->what)) {
      GATHERD_RETURN_IF_ERROR(
          CheckPayloadSize(tensor->type, tensor->buffer.size()));
      wire::WriteType(tensor->type, *program.add_inputs()->mutable_streamed());
      request.payload.Append(tensor->buffer);
      request.input_bytes += tensor->buffer.size();
    } else if (const auto* strided = std::get_if<StridedTensor>(&node->what)) {
      GATHERD_RETURN_IF_ERROR(AddStrided(*strided, request));
    } else if (const auto* on_gpu = std::get_if<GpuTensor>(&node->what)) {
      GATHERD_RETURN_IF_ERROR(AddOnGpu(*on_gpu, request));
    } else if (const auto* handle = std::get_if<RemoteTensor>(&node->what)) {
      GATHERD_RETURN_IF_ERROR(AddResident(*handle, session, request));
    } else {
      v1::Step& step = *program.add_steps() = std::get<v1::Step>(node->what);
      GATHERD_RETURN_IF_ERROR(CheckUtf8("a device", step.device()));
      GATHERD_RETURN_IF_ERROR(CheckUtf8("a scope", step.scope()));
      NoteDevice(step.device(), node->operands[0], request);
      Renumber(*node, numbers, step);
    }
  }
  request.is_small =
      results.empty()
          ? request.input_bytes < kSmallestSharedPayload
          : outputs.size() == 1 && LooksFewRowsUp(results.front().node());
  for (const Expr& result : results) NoteDevice("", result, request);
  for (const Write& write : writes)
    GATHERD_RETURN_IF_ERROR(AddWrite(write, numbers, *program.add_writes()));
  for (const Expr& output : std::span(outputs).first(output_count))
    program.add_outputs()->set_value(numbers.at(&output.node()));
  for (int n = std::ssize(results); const Store& store : stores) {
    GATHERD_RETURN_IF_ERROR(CheckUtf8("a name", store.options.name));
    GATHERD_RETURN_IF_ERROR(CheckUtf8("a device", store.options.device));
    NoteDevice(store.options.device, store.value, request);
    request.stores_gpu_input |=
        std::holds_alternative<GpuTensor>(store.value.node().what);
    v1::Output::Store& message = *program.mutable_outputs(n++)->mutable_store();
    message.set_name(store.options.name);
    message.set_device(store.options.device);
    message.set_convention(wire::WriteConvention(store.options.convention));
  }
  return request;
}

void NoteWritten(const Request& request, const v1::Written& written) {
  for (const auto& [number, written_in] : request.unwritten) {
    uint64_t none = 0;
    if (std::ranges::contains(written.inputs(), number))
      written_in->compare_exchange_strong(none, written.history());
  }
}

absl::StatusOr<v1::TensorRef> RefTo(const RemoteTensor& handle,
                                    Session& session) {
  if (handle.id.empty() && !session.Reaches(handle.address)) {
    return absl::InvalidArgumentError(
        absl::StrCat("the handle ", Quote(handle.name), " is from ",
                     handle.address, ", not ", session.address(),
                     "; open the tensor by name with this client"));
  }
  v1::TensorRef ref;
  if (handle.id.empty()) {
    ref.set_name(handle.name);
  } else {
    ref.set_id(handle.id);
  }
  return ref;
}

}  // namespace gatherd::internal
