#include "client/cpp/internal/request.h"

#include <cstddef>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "client/cpp/internal/node.h"
#include "proto/wire/convert.h"

namespace gatherd::internal {
namespace {

using Node = Expr::Node;
using Numbers = absl::flat_hash_map<const Node*, uint32_t>;

// Lists each node once, inputs first and every step after its operands, and
// gives it its place in the list as its number.
std::vector<const Node*> NumberNodes(std::span<const Expr> outputs,
                                     Numbers& numbers) {
  std::vector<const Node*> nodes;
  std::vector<const Node*> steps;
  std::vector<std::pair<const Node*, size_t>>
      path;  // With the operands visited so far.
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
        (node->operands.empty() ? nodes : steps).push_back(node);
        path.pop_back();
      }
    }
  }
  nodes.insert(nodes.end(), steps.begin(), steps.end());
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
  if (!step.has_index()) return;
  for (v1::KeyItem& item : *step.mutable_index()->mutable_key()) {
    if (item.has_array()) item.set_array(number(item.array()));
  }
}

}  // namespace

absl::StatusOr<Request> BuildRequest(std::span<const Expr> results,
                                     std::span<const Store> stores,
                                     const std::string& address) {
  std::vector<Expr> outputs(results.begin(), results.end());
  for (const Store& store : stores) outputs.push_back(store.value);
  Request request;
  v1::RunRequest& program = *request.first->mutable_request();
  Numbers numbers;
  for (const Node* node : NumberNodes(outputs, numbers)) {
    if (const auto* tensor = std::get_if<Tensor>(&node->what)) {
      GATHERD_RETURN_IF_ERROR(
          CheckPayloadSize(tensor->type, tensor->buffer.size()));
      wire::WriteType(tensor->type, *program.add_inputs()->mutable_streamed());
      request.payload.Append(tensor->buffer);
    } else if (const auto* handle = std::get_if<RemoteTensor>(&node->what)) {
      GATHERD_ASSIGN_OR_RETURN(*program.add_inputs()->mutable_resident(),
                               RefTo(*handle, address));
    } else {
      Renumber(*node, numbers,
               *program.add_steps() = std::get<v1::Step>(node->what));
    }
  }
  for (const Expr& output : outputs)
    program.add_outputs()->set_value(numbers.at(&output.node()));
  for (int n = std::ssize(results); const Store& store : stores) {
    v1::Output::Store& message = *program.mutable_outputs(n++)->mutable_store();
    message.set_name(store.options.name);
    message.set_device(store.options.device);
  }
  return request;
}

absl::StatusOr<v1::TensorRef> RefTo(const RemoteTensor& handle,
                                    const std::string& address) {
  if (handle.id.empty() && handle.address != address) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the handle ", Quote(handle.name), " is from ", handle.address,
        ", not ", address, "; open the tensor by name with this client"));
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
