#include "client/cpp/expr.h"

#include <algorithm>
#include <iterator>
#include <utility>
#include <variant>

#include "client/cpp/internal/node.h"
#include "proto/wire/convert.h"

namespace gatherd {
namespace {

std::shared_ptr<Expr::Node> NewStep(const Expr& data, OpOptions options) {
  auto node = std::make_shared<Expr::Node>();
  v1::Step& step = node->what.emplace<v1::Step>();
  // Setting a string allocates, even if it is empty.
  if (!options.device.empty()) step.set_device(std::move(options.device));
  if (!options.scope.empty()) step.set_scope(std::move(options.scope));
  step.set_convention(wire::WriteConvention(options.convention));
  step.set_conventions_must_agree(options.convention == Convention::kBoth);
  node->operands.push_back(data);
  return node;
}

v1::Step& StepOf(Expr::Node& node) { return std::get<v1::Step>(node.what); }

uint32_t AddOperand(Expr::Node& node, Expr operand) {
  node.operands.push_back(std::move(operand));
  return node.operands.size() - 1;
}

void WriteSlice(const Slice& slice, v1::Slice& message) {
  if (slice.start) message.set_start(*slice.start);
  if (slice.stop) message.set_stop(*slice.stop);
  if (slice.step) message.set_step(*slice.step);
}

}  // namespace

// Takes a chain apart in a loop, since recursion could overflow the stack.
Expr::Node::~Node() {
  while (!operands.empty()) {
    const std::shared_ptr<Node> last = std::move(operands.back().node_);
    operands.pop_back();
    if (last.use_count() > 1) continue;
    std::ranges::move(last->operands, std::back_inserter(operands));
    last->operands.clear();
  }
}

Expr::Expr(std::shared_ptr<Node> node) : node_(std::move(node)) {}

Expr::Expr(Tensor tensor) : node_(std::make_shared<Node>()) {
  node_->what = std::move(tensor);
}

Expr::Expr(StridedTensor tensor) : node_(std::make_shared<Node>()) {
  node_->what = std::move(tensor);
}

Expr::Expr(GpuTensor tensor) : node_(std::make_shared<Node>()) {
  node_->what = std::move(tensor);
}

Expr::Expr(RemoteTensor handle) : node_(std::make_shared<Node>()) {
  node_->what = std::move(handle);
}

DType Expr::dtype() const {
  const Node* data = node_.get();
  while (!data->operands.empty()) data = data->operands.front().node_.get();
  return std::visit(
      Overloaded{[](const auto& input) { return input.type.dtype; },
                 [](const v1::Step&) -> DType { std::unreachable(); }},
      data->what);
}

Expr Expr::Index(Key key, OpOptions options) const {
  std::shared_ptr<Node> node = NewStep(*this, std::move(options));
  v1::Index& index = *StepOf(*node).mutable_index();
  for (KeyItem& item : key) {
    v1::KeyItem& message = *index.add_key();
    std::visit(Overloaded{
                   [&](int64_t integer) { message.set_integer(integer); },
                   [&](const Slice& slice) {
                     WriteSlice(slice, *message.mutable_slice());
                   },
                   [&](NewAxis) { message.mutable_new_axis(); },
                   [&](Ellipsis) { message.mutable_ellipsis(); },
                   [&](bool flag) { message.set_flag(flag); },
                   [&](Expr& array) {
                     message.set_array(AddOperand(*node, std::move(array)));
                   },
               },
               item);
  }
  return Expr(std::move(node));
}

Expr Expr::IndexSelect(int64_t dim, Expr index, OpOptions options) const {
  return Apply(Op::kIndexSelect, dim, std::move(index), std::move(options));
}

Expr Expr::Gather(int64_t dim, Expr index, OpOptions options) const {
  return Apply(Op::kGather, dim, std::move(index), std::move(options));
}

Expr Expr::Tril(int64_t diagonal, OpOptions options) const {
  return Apply(Op::kTril, diagonal, std::move(options));
}

Expr Expr::Triu(int64_t diagonal, OpOptions options) const {
  return Apply(Op::kTriu, diagonal, std::move(options));
}

Expr Expr::EmbeddingBag(const Bags& bags, OpOptions options) const {
  std::shared_ptr<Node> node = NewStep(*this, std::move(options));
  v1::EmbeddingBag& message = *StepOf(*node).mutable_embedding_bag();
  message.set_indices(AddOperand(*node, bags.indices));
  if (bags.offsets) message.set_offsets(AddOperand(*node, *bags.offsets));
  message.set_mode(static_cast<v1::EmbeddingBag::Mode>(bags.mode));
  if (bags.per_sample_weights)
    message.set_per_sample_weights(AddOperand(*node, *bags.per_sample_weights));
  message.set_include_last_offset(bags.include_last_offset);
  if (bags.padding_idx) message.set_padding_idx(*bags.padding_idx);
  return Expr(std::move(node));
}

// An op with other arguments leaves the step empty, and the server refuses
// that.

Expr Expr::Apply(Op op, int64_t dim, Expr index, OpOptions options) const {
  std::shared_ptr<Node> node = NewStep(*this, std::move(options));
  const auto fill = [&](auto* arguments) {
    arguments->set_dim(dim);
    arguments->set_index(AddOperand(*node, std::move(index)));
  };
  if (op == Op::kIndexSelect) fill(StepOf(*node).mutable_index_select());
  if (op == Op::kGather) fill(StepOf(*node).mutable_gather());
  return Expr(std::move(node));
}

Expr Expr::Apply(Op op, int64_t diagonal, OpOptions options) const {
  std::shared_ptr<Node> node = NewStep(*this, std::move(options));
  if (op == Op::kTril) StepOf(*node).mutable_tril()->set_diagonal(diagonal);
  if (op == Op::kTriu) StepOf(*node).mutable_triu()->set_diagonal(diagonal);
  return Expr(std::move(node));
}

}  // namespace gatherd
