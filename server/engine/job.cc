#include "server/engine/job.h"

#include <algorithm>
#include <iterator>
#include <string>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "kernels/cpu/gather.h"
#include "proto/wire/convert.h"
#include "proto/wire/shared_memory.h"
#include "server/engine/catalog.h"
#include "server/engine/item.h"
#include "server/engine/program.h"

namespace gatherd {
namespace {

// Less crosses the socket faster than a block is lent and released.
constexpr int64_t kSmallestShared = 16 << 10;

constexpr int kQuickSteps = 64;
constexpr int64_t kQuickInputBytes = 1 << 20;
// So little is quick whatever the plan.
constexpr int64_t kQuickResultBytes = 64 << 10;
constexpr int64_t kQuickPieces = 48;
// Read may have to fault its pages in.
constexpr int64_t kQuickReadBytes = 4 << 20;

}  // namespace

absl::Status Job::Check() {
  GATHERD_RETURN_IF_ERROR(CheckLimits(request_, engine_.limits));
  absl::flat_hash_set<absl::string_view> names;
  for (int n = 0; n < request_.outputs_size(); ++n) {
    absl::Status status = CheckOutput(request_.outputs(n));
    const std::string& name = request_.outputs(n).store().name();
    if (!name.empty() && !names.insert(name).second) {
      status.Update(absl::InvalidArgumentError(
          absl::StrCat("an earlier output is named ", Quote(name), " too")));
    }
    GATHERD_RETURN_IF_ERROR(InItem("output", n, status));
  }
  GATHERD_RETURN_IF_ERROR(CheckScopes(request_));
  return OpenArena();
}

absl::Status Job::Open() {
  uses_ = CountUses(request_);
  GATHERD_RETURN_IF_ERROR(inputs_.Open(input_block_.get()));
  // Those in a block are copied out of it later, if at all.
  if (input_block_ == nullptr) claim_.MarkAllocated();
  return absl::OkStatus();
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

  return engine_.devices.Find(store.device(), nullptr).status();
}

absl::Status Job::OpenArena() {
  if (!request_.arena().empty()) {
    GATHERD_ASSIGN_OR_RETURN(arena_, engine_.arenas.Find(request_.arena()));
  }
  if (request_.input_block() == 0) return absl::OkStatus();
  if (arena_ == nullptr)
    return absl::InvalidArgumentError("input_block is set, but arena is not");
  GATHERD_ASSIGN_OR_RETURN(input_block_,
                           arena_->FindLent(request_.input_block()));
  return absl::OkStatus();
}

absl::Status Job::Prepare() {
  GATHERD_ASSIGN_OR_RETURN(std::vector<Value> inputs,
                           inputs_.Finish(uses_, cancellation_));
  claim_.MarkAllocated();
  Explainer explainer(request_);
  GATHERD_ASSIGN_OR_RETURN(
      std::vector<Value> outputs,
      PlanProgram(request_, std::move(inputs), std::move(uses_), engine_,
                  request_.explain() ? &explainer : nullptr, cancellation_));
  if (request_.explain()) {
    *outcome_.mutable_explanation() = explainer.Finish();
    return absl::OkStatus();
  }
  for (int n = 0; n < request_.outputs_size(); ++n) {
    GATHERD_RETURN_IF_ERROR(
        InItem("output", n,
               PrepareOutput(request_.outputs(n), std::move(outputs[n]))));
  }
  return CheckLimit("bytes of results", unread_bytes_,
                    engine_.limits.result_size, "--max-result-size");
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
  resident.convention = wire::ReadConvention(output.store().convention());
  GATHERD_ASSIGN_OR_RETURN(
      resident.residency,
      device->Upload(resident.tensor.buffer, cancellation_));
  to_store_.push_back(std::move(resident));
  return absl::OkStatus();
}

absl::Status Job::TryWriteShared() {
  if (!WouldShare()) return absl::OkStatus();
  result_block_ = arena_->Acquire(SharedBytes());
  if (result_block_ == nullptr) return absl::OkStatus();
  for (std::byte* next = result_block_->memory.data();
       Value & result : results_) {
    GATHERD_RETURN_IF_ERROR(
        result.Read({0, result.plan().size()}, next, cancellation_));
    next += wire::SpaceInBlock(result.plan().type.byte_size());
  }
  unread_bytes_ = 0;
  return absl::OkStatus();
}

int64_t Job::SharedBytes() const {
  int64_t size = 0;
  for (const Value& result : results_)
    size += wire::SpaceInBlock(result.plan().type.byte_size());
  return size;
}

bool Job::WouldShare() const {
  return arena_ != nullptr && unread_bytes_ >= kSmallestShared &&
         unread_bytes_ <= engine_.pool.limit_bytes();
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
      const Store::Committed committed,
      engine_.store.Commit(std::move(to_store_), request_.lease()));
  for (const ResidentPtr& resident : committed.stored)
    *outcome_.add_stored() = Describe(*resident);
  if (result_block_ != nullptr) {
    arena_->Lend(result_block_);
    outcome_.set_result_block(result_block_->id);
  }
  return std::move(outcome_);
}

// Memory that a worker can read has its pages faulted in when it is allocated.
bool Job::CanOpenQuickly() const {
  return request_.inputs_size() <= 2 * kQuickSteps &&
         (request_.input_block() != 0 || sent_bytes_ <= kQuickInputBytes);
}

// Quick means that planning only checks a few indices, and computes nothing.
bool Job::CanPrepareQuickly() const {
  if (request_.steps_size() > kQuickSteps || request_.explain()) return false;
  const std::vector<Value>& inputs = inputs_.values();
  const auto is_input = [&](uint32_t value) { return value < inputs.size(); };
  bool quick = true;
  int64_t index_bytes = 0;
  for (const v1::Step& step : request_.steps()) {
    quick &= is_input(step.data());
    ForEachIndex(step, [&](uint32_t value) {
      quick &= is_input(value);
      if (quick)
        index_bytes +=
            std::min(inputs[value].plan().type.byte_size(), kQuickInputBytes);
    });
  }
  for (const v1::Output& output : request_.outputs())
    quick &= !output.has_store();
  return quick && index_bytes < kQuickInputBytes && !inputs_.leave_block() &&
         std::ranges::none_of(std::span(uses_).subspan(inputs.size()),
                              &Uses::needs_tensor);
}

bool Job::CanComputeQuickly() const {
  int64_t pieces = 0;
  for (const Value& result : results_) {
    if (!result.device()->is_local()) return false;
    if (unread_bytes_ > kQuickResultBytes && result.plan().size() > 0)
      pieces += cpu::CountPieces(result.plan());
    if (pieces > kQuickPieces) return false;
  }
  return true;
}

bool Job::CanReadQuickly() const {
  return unread_bytes_ <= kQuickReadBytes && CanComputeQuickly();
}

bool Job::CanShareQuickly() const {
  return !WouldShare() ||
         (CanComputeQuickly() && arena_->CanAcquireQuickly(SharedBytes()));
}

}  // namespace gatherd
