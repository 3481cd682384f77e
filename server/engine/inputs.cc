#include "server/engine/inputs.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "proto/wire/convert.h"
#include "proto/wire/shared_memory.h"
#include "server/engine/catalog.h"
#include "server/engine/item.h"

namespace gatherd {

int64_t SentBytes(const v1::RunRequest& request) {
  int64_t sum = 0;
  for (const v1::Input& input : request.inputs()) {
    int64_t size = std::ssize(input.tensor().data());
    if (input.has_streamed()) {
      const absl::StatusOr<TensorType> type = wire::ReadType(input.streamed());
      size = type.ok() ? type->byte_size() : 0;
    }
    sum += std::min(size, std::numeric_limits<int64_t>::max() - sum);
  }
  return sum;
}

absl::Status Inputs::Open(const Arena::Block* block) {
  block_ = block;
  std::vector<ResidentKey> keys;
  for (int n = 0; n < request_.inputs_size(); ++n) {
    if (!request_.inputs(n).has_resident()) continue;
    absl::StatusOr<ResidentKey> key = ReadRef(request_.inputs(n).resident());
    if (!key.ok()) return InItem("input", n, key.status());
    keys.push_back(*std::move(key));
  }
  // One look-up for all, so that no commit can come between two of them.
  GATHERD_ASSIGN_OR_RETURN(const std::vector<ResidentPtr> residents,
                           engine_.store.Find(keys));
  FindDevice(residents);

  auto next_resident = residents.begin();
  values_.reserve(request_.inputs_size() + request_.steps_size());
  for (const v1::Input& input : request_.inputs()) {
    if (input.has_resident()) {
      const Resident& resident = **next_resident++;
      values_.emplace_back(resident.tensor, resident.device,
                           resident.residency);
      continue;
    }
    if (input.source_case() == v1::Input::SOURCE_NOT_SET) {
      return InItem("input", std::ssize(values_),
                    absl::InvalidArgumentError(
                        "it is empty, but needs tensor, streamed or resident"));
    }
    const absl::StatusOr<Tensor> tensor = input.has_tensor()
                                              ? OpenInline(input.tensor())
                                              : OpenStreamed(input.streamed());
    if (!tensor.ok())
      return InItem("input", std::ssize(values_), tensor.status());
    values_.emplace_back(*tensor, &engine_.devices.cpu());
  }
  return absl::OkStatus();
}

void Inputs::FindDevice(std::span<const ResidentPtr> residents) {
  // An unknown name is reported in its turn, by whatever uses it.
  const auto consider = [&](const std::string& name) {
    if (!device_->is_local()) return;
    Device* const cpu = &engine_.devices.cpu();
    device_ = engine_.devices.Find(name, cpu).value_or(cpu);
  };
  for (const v1::Step& step : request_.steps()) consider(step.device());
  for (const ResidentPtr& resident : residents)
    consider(resident->device->name());
  for (const v1::Output& output : request_.outputs())
    consider(output.store().device());
}

absl::StatusOr<Tensor> Inputs::OpenInline(const v1::Tensor& message) {
  GATHERD_ASSIGN_OR_RETURN(TensorType type, wire::ReadType(message));
  GATHERD_RETURN_IF_ERROR(CheckPayloadSize(type, std::ssize(message.data())));
  GATHERD_ASSIGN_OR_RETURN(
      Tensor tensor,
      Tensor::Allocate(std::move(type), engine_.pool, device_->sharing()));
  std::ranges::copy(std::as_bytes(std::span(message.data())),
                    tensor.buffer.data());
  return tensor;
}

absl::StatusOr<Tensor> Inputs::OpenStreamed(const v1::TensorType& message) {
  GATHERD_ASSIGN_OR_RETURN(TensorType type, wire::ReadType(message));
  if (block_ == nullptr) {
    GATHERD_ASSIGN_OR_RETURN(
        Tensor tensor,
        Tensor::Allocate(std::move(type), engine_.pool, device_->sharing()));
    streamed_.Append(tensor.buffer);
    return tensor;
  }
  const int64_t size = type.byte_size();
  const int64_t room = block_->memory.size() - block_offset_;
  if (size > room) {
    return absl::InvalidArgumentError(absl::StrCat(
        "it takes ", size, " bytes, but the block has only ", room, " left"));
  }
  const int64_t offset =
      std::exchange(block_offset_, block_offset_ + wire::SpaceInBlock(size));
  return Tensor{std::move(type), block_->memory.Part(offset, size)};
}

absl::Status Inputs::Receive(std::span<const std::byte> bytes) {
  if (streamed_.Fill(bytes)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the chunks have more than the ", streamed_.size(),
                   " bytes that the streamed inputs take"));
}

absl::StatusOr<std::vector<Value>> Inputs::Finish(
    std::span<const Uses> uses, const Cancellation& cancellation) {
  if (streamed_.remaining() > 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the chunks have ", streamed_.size() - streamed_.remaining(),
        " bytes, but the streamed inputs take ", streamed_.size()));
  }
  if (block_ != nullptr)
    GATHERD_RETURN_IF_ERROR(CopyOutOfBlock(uses, cancellation));
  return std::move(values_);
}

bool Inputs::leave_block() const {
  return block_ != nullptr &&
         (!device_->is_local() ||
          std::ranges::any_of(request_.outputs(), &v1::Output::has_store));
}

absl::Status Inputs::CopyOutOfBlock(std::span<const Uses> uses,
                                    const Cancellation& cancellation) {
  const bool all = leave_block();
  for (int n = 0; n < request_.inputs_size(); ++n) {
    // The planner would make a copy for each of its readers.
    const bool shared_index = uses[n].boundary == Boundary::kIndex &&
                              uses[n].count > 1 &&
                              IsInteger(values_[n].plan().type.dtype);
    if (!request_.inputs(n).has_streamed() || !(all || shared_index)) continue;
    Value& value = values_[n];
    const absl::StatusOr<Tensor> copy =
        Tensor::Allocate(value.plan().type, engine_.pool, device_->sharing());
    if (!copy.ok()) return InItem("input", n, copy.status());
    GATHERD_RETURN_IF_ERROR(value.Read({0, value.plan().size()},
                                       copy->buffer.data(), cancellation));
    value = Value(*copy, value.device());
  }
  return absl::OkStatus();
}

}  // namespace gatherd
