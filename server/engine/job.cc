#include "server/engine/job.h"

#include <algorithm>
#include <iterator>
#include <string>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "proto/wire/convert.h"
#include "server/engine/catalog.h"
#include "server/engine/graph.h"
#include "server/engine/program.h"

namespace gatherd {
namespace {

constexpr int kMaxInputs = 16384;
constexpr int kMaxSteps = 4096;
constexpr int kMaxOutputs = 4096;
constexpr int kMaxNameBytes = 1024;

constexpr int kQuickSteps = 64;
constexpr int64_t kQuickBytes = 128 << 10;

absl::Status InPlace(absl::string_view list, int n,
                     const absl::Status& status) {
  return WithContext(absl::StrCat(list, " ", n), status);
}

}  // namespace

absl::Status Job::Open(v1::RunRequest request) {
  request_ = std::move(request);
  GATHERD_RETURN_IF_ERROR(
      CheckLimit("inputs", request_.inputs_size(), kMaxInputs));
  if (const absl::Status status =
          CheckLimit("steps", request_.steps_size(), kMaxSteps);
      !status.ok()) {
    return InPlace("step", kMaxSteps, status);
  }
  GATHERD_RETURN_IF_ERROR(
      CheckLimit("outputs", request_.outputs_size(), kMaxOutputs));
  absl::flat_hash_set<absl::string_view> names;
  for (int n = 0; n < request_.outputs_size(); ++n) {
    absl::Status status = CheckOutput(request_.outputs(n));
    const std::string& name = request_.outputs(n).store().name();
    if (!name.empty() && !names.insert(name).second) {
      status.Update(absl::InvalidArgumentError(
          absl::StrCat("an earlier output is named ", Quote(name), " too")));
    }
    if (!status.ok()) return InPlace("output", n, status);
  }
  GATHERD_RETURN_IF_ERROR(CheckScopes(request_));
  return OpenInputs();
}

absl::Status Job::CheckOutput(const v1::Output& output) const {
  const uint32_t values = request_.inputs_size() + request_.steps_size();
  if (output.value() >= values) {
    return absl::InvalidArgumentError(
        absl::StrCat("it is value ", output.value(),
                     ", but the request has only ", values, " values"));
  }
  if (!output.has_store()) return absl::OkStatus();
  const v1::Output::Store& store = output.store();
  if (store.name().empty() && request_.lease().empty() && !request_.explain()) {
    return absl::InvalidArgumentError(
        "storing it needs a name, or a lease to own it");
  }
  GATHERD_RETURN_IF_ERROR(
      CheckLimit("bytes in the name", std::ssize(store.name()), kMaxNameBytes));
  return engine_.devices.Find(store.device(), nullptr).status();
}

absl::Status Job::OpenInputs() {
  std::vector<TensorKey> keys;
  for (int n = 0; n < request_.inputs_size(); ++n) {
    if (!request_.inputs(n).has_resident()) continue;
    absl::StatusOr<TensorKey> key = ReadKey(request_.inputs(n).resident());
    if (!key.ok()) return InPlace("input", n, key.status());
    keys.push_back(*std::move(key));
  }
  // One look-up for all, so that no commit can come between two of them.
  GATHERD_ASSIGN_OR_RETURN(const std::vector<ResidentPtr> residents,
                           engine_.store.Find(keys));

  const Sharing sharing = SharingFor(residents);
  auto next_resident = residents.begin();
  inputs_.reserve(request_.inputs_size() + request_.steps_size());
  for (int n = 0; n < request_.inputs_size(); ++n) {
    if (request_.inputs(n).has_resident()) {
      const Resident& resident = **next_resident++;
      inputs_.emplace_back(resident.tensor, resident.device,
                           resident.residency);
      continue;
    }
    const absl::StatusOr<Tensor> tensor =
        AllocateInput(request_.inputs(n), sharing);
    if (!tensor.ok()) return InPlace("input", n, tensor.status());
    inputs_.emplace_back(*tensor, &engine_.devices.cpu());
  }
  return absl::OkStatus();
}

// If a worker takes part, inputs arrive where it can read them without a copy.
Sharing Job::SharingFor(std::span<const ResidentPtr> residents) const {
  const auto is_worker = [&](const std::string& device) {
    return !device.empty() && device != engine_.devices.cpu().name();
  };
  bool shared = false;
  for (const ResidentPtr& resident : residents)
    shared |= !resident->device->is_local();
  for (const v1::Step& step : request_.steps())
    shared |= is_worker(step.device());
  for (const v1::Output& output : request_.outputs())
    shared |= is_worker(output.store().device());
  return shared ? Sharing::kShared : Sharing::kPrivate;
}

absl::StatusOr<Tensor> Job::AllocateInput(const v1::Input& input,
                                          Sharing sharing) {
  if (input.has_streamed()) {
    GATHERD_ASSIGN_OR_RETURN(TensorType type, wire::ReadType(input.streamed()));
    GATHERD_ASSIGN_OR_RETURN(
        Tensor tensor,
        Tensor::Allocate(std::move(type), engine_.pool, sharing));
    streamed_.Append(tensor.buffer);
    return tensor;
  }
  if (!input.has_tensor())
    return absl::InvalidArgumentError(
        "it is empty, but needs tensor, streamed or resident");
  const std::string& data = input.tensor().data();
  GATHERD_ASSIGN_OR_RETURN(TensorType type, wire::ReadType(input.tensor()));
  GATHERD_RETURN_IF_ERROR(CheckPayloadSize(type, std::ssize(data)));
  GATHERD_ASSIGN_OR_RETURN(
      Tensor tensor, Tensor::Allocate(std::move(type), engine_.pool, sharing));
  std::ranges::copy(std::as_bytes(std::span(data)), tensor.buffer.data());
  return tensor;
}

absl::Status Job::Receive(std::span<const std::byte> bytes) {
  if (streamed_.Fill(bytes)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the chunks have more than the ", streamed_.size(),
                   " bytes that the streamed inputs take"));
}

absl::Status Job::Prepare() {
  if (streamed_.remaining() > 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the chunks have ", streamed_.size() - streamed_.remaining(),
        " bytes, but the streamed inputs take ", streamed_.size()));
  }
  Explainer explainer(request_);
  GATHERD_ASSIGN_OR_RETURN(
      std::vector<Value> outputs,
      PlanProgram(request_, std::move(inputs_), engine_,
                  request_.explain() ? &explainer : nullptr, cancellation_));
  if (request_.explain()) {
    *outcome_.mutable_explanation() = explainer.Finish();
    return absl::OkStatus();
  }
  for (int n = 0; n < request_.outputs_size(); ++n) {
    const absl::Status status =
        PrepareOutput(request_.outputs(n), std::move(outputs[n]));
    if (!status.ok()) return InPlace("output", n, status);
  }
  return absl::OkStatus();
}

absl::Status Job::PrepareOutput(const v1::Output& output, Value value) {
  if (!output.has_store()) {
    if (__builtin_add_overflow(unread_bytes_, value.plan().type.byte_size(),
                               &unread_bytes_)) {
      return absl::InvalidArgumentError(
          "the size of the results overflows 64 bits");
    }
    results_.push_back(std::move(value));
    return absl::OkStatus();
  }
  const std::string& name = output.store().name();
  GATHERD_ASSIGN_OR_RETURN(
      Device* const device,
      engine_.devices.Find(output.store().device(), value.device()));
  GATHERD_RETURN_IF_ERROR(value.Compute(engine_.pool, cancellation_));
  Resident resident{
      {.named = !name.empty(), .text = name}, value.tensor(), device};
  GATHERD_ASSIGN_OR_RETURN(
      resident.residency,
      device->Upload(resident.tensor.buffer, cancellation_));
  to_store_.push_back(std::move(resident));
  return absl::OkStatus();
}

absl::StatusOr<Buffer> Job::Read(int64_t max_bytes) {
  GATHERD_ASSIGN_OR_RETURN(const Buffer chunk, engine_.pool.Allocate(std::min(
                                                   max_bytes, unread_bytes_)));
  int64_t filled = 0;
  for (; current_result_ < results_.size();
       ++current_result_, elements_read_ = 0) {
    Value& result = results_[current_result_];
    const int64_t width = WidthOf(result.plan().type.dtype);
    const int64_t size = result.plan().size();
    const int64_t count =
        std::min(size - elements_read_, (chunk.size() - filled) / width);
    GATHERD_RETURN_IF_ERROR(
        result.Read({elements_read_, elements_read_ + count},
                    chunk.data() + filled, cancellation_));
    filled += count * width;
    elements_read_ += count;
    if (elements_read_ < size) break;
  }
  unread_bytes_ -= filled;
  return chunk.Part(0, filled);
}

absl::StatusOr<v1::Outcome> Job::Commit() {
  GATHERD_RETURN_IF_ERROR(cancellation_.Check());
  GATHERD_ASSIGN_OR_RETURN(
      const std::vector<ResidentPtr> residents,
      engine_.store.Commit(std::move(to_store_), request_.lease()));
  for (const ResidentPtr& resident : residents)
    *outcome_.add_stored() = Describe(*resident);
  return std::move(outcome_);
}

// Quick means that planning only checks a few indices, and computes nothing.
bool Job::CanPrepareQuickly() const {
  if (request_.steps_size() > kQuickSteps || request_.explain()) return false;
  const auto is_input = [&](uint32_t value) { return value < inputs_.size(); };
  bool quick = true;
  int64_t index_bytes = 0;
  for (const v1::Step& step : request_.steps()) {
    quick &= is_input(step.data());
    ForEachIndex(step, [&](uint32_t value) {
      quick &= is_input(value);
      if (quick)
        index_bytes +=
            std::min(inputs_[value].plan().type.byte_size(), kQuickBytes);
    });
  }
  for (const v1::Output& output : request_.outputs())
    quick &= !output.has_store();
  const std::vector<Uses> uses = CountUses(request_);
  return quick && index_bytes < kQuickBytes &&
         std::ranges::none_of(std::span(uses).subspan(inputs_.size()),
                              &Uses::needs_tensor);
}

bool Job::CanReadQuickly() const {
  return unread_bytes_ <= kQuickBytes &&
         std::ranges::all_of(results_, [](const Value& result) {
           return result.device()->is_local();
         });
}

}  // namespace gatherd
