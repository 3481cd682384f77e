#include "server/engine/job.h"

#include <algorithm>
#include <iterator>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "server/engine/inputs.h"
#include "server/engine/item.h"
#include "server/engine/job_context.h"
#include "server/engine/planner.h"
#include "server/shards/fetcher.h"

namespace gatherd {
namespace {

// For a request that has committed before.
absl::Status CheckRepeatable(const Program& program) {
  if (program.outputs.empty()) return absl::OkStatus();
  return WithReason(Reason::kAlreadyApplied,
                    absl::FailedPreconditionError(
                        "the request has taken effect, but its answer was "
                        "lost, and its outputs cannot be given again"));
}

std::vector<const Pass*> ShardedPasses(std::span<Value* const> values) {
  std::vector<const Pass*> passes;
  for (const Value* const value : values) {
    if (value->storage().sharded() != nullptr) passes.push_back(&value->pass());
  }
  return passes;
}

class Job : JobContext {
 public:
  Job(Engine& engine, const Program& program, const Requester& requester,
      Caller& caller, Usage& usage)
      : JobContext{engine, program, requester},
        caller_(caller),
        usage_(usage) {}

  // A retry may fail where its first attempt did not, as on indices that that
  // one wrote. So an attempt that has committed counts first and last.
  Task<absl::StatusOr<Outcome>> RunWrites() {
    const auto has_applied = [&] -> absl::StatusOr<bool> {
      return program.write_id ? engine.committer.HasApplied(*program.write_id)
                              : false;
    };
    GATHERD_CO_ASSIGN_OR_RETURN(bool repeated, has_applied());
    absl::StatusOr<Outcome> outcome = Outcome();
    if (!repeated) {
      outcome = co_await Run();
      repeated = !outcome.ok() && has_applied().value_or(false);
      if (repeated) outcome = Outcome();
    }
    if (repeated) GATHERD_CO_RETURN_IF_ERROR(CheckRepeatable(program));
    for (const WriteStep& write : program.writes) {
      const ResidentRef* const target = program.TargetOf(write);
      if (outcome.ok() && target != nullptr && target->written_in == 0 &&
          !std::ranges::contains(outcome->written, write.where.data))
        outcome->written.push_back(write.where.data);
    }
    co_return std::move(outcome);
  }

  Task<absl::StatusOr<Outcome>> Run() {
    GATHERD_CO_RETURN_IF_ERROR(CheckOutputs());
    GATHERD_CO_RETURN_IF_ERROR(CheckScopes(program));
    const int64_t sent_bytes = SentBytes(program);
    if (!claim_.TryAdmit(sent_bytes)) {
      GATHERD_CO_RETURN_IF_ERROR(
          co_await claim_.Wait(sent_bytes, caller_.BytesHeldWhileWaiting(),
                               engine.limits.memory_wait, requester.stop));
    }

    std::vector<Uses> uses = CountUses(program);
    GATHERD_CO_ASSIGN_OR_RETURN(inputs_, co_await OpenInputs(*this, uses));
    claim_.MarkAllocated();
    usage_.device = inputs_.device->name();
    GATHERD_CO_RETURN_IF_ERROR(co_await caller_.Receive(inputs_.to_receive));
    inputs_.to_receive.clear();

    Explainer explainer(program);
    Explainer* const wanted = program.explain ? &explainer : nullptr;
    GATHERD_CO_ASSIGN_OR_RETURN(
        PlannedProgram planned,
        co_await PlanProgram(*this, std::move(inputs_.values), std::move(uses),
                             wanted));
    outputs_ = std::move(planned.outputs);
    change_.writes = std::move(planned.writes);
    Outcome outcome{.written = std::move(inputs_.written)};
    if (program.explain) {
      outcome.explanation = explainer.Finish();
      outputs_.clear();
    }
    for (int n = 0; n < std::ssize(outputs_); ++n) {
      if (!program.outputs[n].store) continue;
      const absl::Status status = co_await PrepareToStore(n);
      GATHERD_CO_RETURN_IF_ERROR(InItem("output", n, status));
    }
    GATHERD_CO_ASSIGN_OR_RETURN(const int64_t returned, co_await Deliver());

    GATHERD_CO_RETURN_IF_ERROR(CheckNotStopped(requester.stop));
    if (program.changes()) {
      GATHERD_CO_ASSIGN_OR_RETURN(outcome.stored, co_await Commit());
    }
    usage_.bytes_received = sent_bytes;
    usage_.bytes_returned = returned;
    co_return std::move(outcome);
  }

  // Freeing takes a while if allocating did.
  ThreadPool::Awaiter PrepareToEnd() { return slice.Spend(Cost::zero()); }

 private:
  absl::Status CheckOutputs() const {
    absl::flat_hash_set<absl::string_view> names;
    for (int n = 0; const Output& output : program.outputs) {
      absl::Status status = CheckOutput(output);
      if (output.store && !output.store->name.empty() &&
          !names.insert(output.store->name).second) {
        status.Update(absl::InvalidArgumentError(absl::StrCat(
            "an earlier output is named ", Quote(output.store->name), " too")));
      }
      GATHERD_RETURN_IF_ERROR(InItem("output", n++, status));
    }
    for (int n = 0; const WriteStep& write : program.writes) {
      const ResidentRef* const target = program.TargetOf(write);
      if (target != nullptr && target->key.named &&
          names.contains(target->key.text)) {
        return InItem("write", n,
                      absl::InvalidArgumentError(absl::StrCat(
                          "the request also stores another tensor as ",
                          Quote(target->key.text))));
      }
      ++n;
    }
    return absl::OkStatus();
  }

  absl::Status CheckOutput(const Output& output) const {
    const size_t values = program.inputs.size() + program.steps.size();
    if (output.value >= values) {
      return absl::InvalidArgumentError(
          absl::StrCat("it is value ", output.value,
                       ", but the request has only ", values, " values"));
    }
    if (!output.store) return absl::OkStatus();
    if (output.store->name.empty() && program.lease.empty() &&
        !program.explain) {
      return absl::InvalidArgumentError(
          "storing it needs a name, or a lease to own it");
    }
    return engine.devices.Find(output.store->device, nullptr).status();
  }

  // Computes output `n` and uploads it, so that committing it cannot fail.
  Task<absl::Status> PrepareToStore(int n) {
    const Output::Keep keep = program.outputs[n].store.value_or(Output::Keep());
    Value& value = outputs_[n];
    GATHERD_CO_ASSIGN_OR_RETURN(
        Device* const device, engine.devices.Find(keep.device, &value.home()));
    GATHERD_CO_RETURN_IF_ERROR(
        co_await value.Freeze(engine.pool, slice, requester));
    Resident& resident = change_.update.stored.emplace_back();
    resident.key.named = !keep.name.empty();
    resident.key.text = keep.name;
    resident.type = value.type();
    resident.device = device;
    resident.data = value.pass().source.On(*device);
    resident.convention = keep.convention;
    co_return co_await device->Upload(resident.data, requester);
  }

  // Computes the outputs to return into the caller's Sink. Yields their size.
  Task<absl::StatusOr<int64_t>> Deliver() {
    std::vector<Value*> values;
    std::vector<TensorType> types;
    int64_t bytes = 0;
    bool accelerated = false;
    for (int n = 0; n < std::ssize(outputs_); ++n) {
      if (program.outputs[n].store) continue;
      values.push_back(&outputs_[n]);
      types.push_back(outputs_[n].type());
      accelerated |= !outputs_[n].device().is_local();
      if (__builtin_add_overflow(bytes, types.back().byte_size(), &bytes)) {
        co_return InItem("output", n,
                         absl::InvalidArgumentError(
                             "the size of the results overflows 64 bits"));
      }
    }
    GATHERD_CO_RETURN_IF_ERROR(CheckLimit("bytes of results", bytes,
                                          engine.limits.result_size,
                                          "--max-result-size"));
    GATHERD_CO_ASSIGN_OR_RETURN(
        Sink* const sink,
        co_await caller_.OpenSink(types, bytes, accelerated, slice));
    GATHERD_CO_RETURN_IF_ERROR(co_await Fill(*sink, values));
    co_return bytes;
  }

  // A device gets as many parts at once as the sink has memory for.
  Task<absl::Status> Fill(Sink& sink, std::span<Value* const> values) {
    absl::InlinedVector<PassPart, 1> parts;
    std::optional<Fetcher> fetcher;
    for (Value* const value : values) {
      if (Device* const there = sink.device();
          there != nullptr && there != &value->device()) {
        GATHERD_CO_RETURN_IF_ERROR(
            co_await value->Compute(engine.pool, slice, requester));
        *value = Value(value->type(), value->pass().source.On(*there), *there);
      }
      const Pass& pass = value->pass();
      const int64_t width = WidthOf(pass.plan.type.dtype);
      Cost cost = pass.cost();
      for (Range rest{0, pass.plan.size()}; rest.size() > 0;) {
        if (!parts.empty() &&
            (sink.IsFull(width) || parts.back().pass->device != pass.device)) {
          GATHERD_CO_RETURN_IF_ERROR(co_await RunParts(parts));
          parts.clear();
        }
        GATHERD_CO_ASSIGN_OR_RETURN(
            Destination destination,
            co_await sink.NextPart(rest.size() * width, width));
        // For each part, since waiting for the sink may have changed the
        // thread.
        co_await slice.Spend(std::exchange(cost, Cost::zero()));
        const Range part{rest.begin, rest.begin + SizeOf(destination) / width};
        rest.begin = part.end;
        if (value->storage().sharded() == nullptr) {
          parts.push_back({&pass, part, std::move(destination)});
          continue;
        }
        if (!fetcher)
          fetcher.emplace(ShardedPasses(values), engine.pool, slice, requester);
        GATHERD_CO_RETURN_IF_ERROR(
            co_await fetcher->Run(part, std::get<Buffer>(destination)));
      }
    }
    if (!parts.empty()) GATHERD_CO_RETURN_IF_ERROR(co_await RunParts(parts));
    co_return absl::OkStatus();
  }

  Task<absl::Status> RunParts(std::span<const PassPart> parts) {
    return parts.front().pass->device->Run(parts, requester);
  }

  Task<absl::StatusOr<std::vector<ResidentPtr>>> Commit() {
    outputs_.clear();  // Or its own writes would keep before-images for it.
    change_.update.lease = program.lease;
    change_.update.ticket = program.ticket;
    if (!program.writes.empty()) change_.id = program.write_id;
    GATHERD_CO_ASSIGN_OR_RETURN(
        Receipt receipt,
        co_await engine.committer.Commit(std::move(change_), requester));
    if (receipt.repeated) GATHERD_CO_RETURN_IF_ERROR(CheckRepeatable(program));
    for (const ResidentPtr& removed : receipt.removed)
      co_await slice.Spend(CostOfBytes(removed->data.size()));
    co_return std::move(receipt.stored);
  }

  Caller& caller_;
  Usage& usage_;
  Admission::Claim claim_{engine.admission};  // Goes after the memory does.
  Inputs inputs_;
  std::vector<Value> outputs_;
  Change change_;
};

}  // namespace

Task<absl::StatusOr<Outcome>> RunJob(Engine& engine, const Program& program,
                                     Caller& caller, const Requester& requester,
                                     Usage& usage) {
  Job job(engine, program, requester, caller, usage);
  // NOLINTNEXTLINE(misc-const-correctness): awaiting it changes it.
  auto task =
      program.writes.empty() || program.explain ? job.Run() : job.RunWrites();
  absl::StatusOr<Outcome> outcome = co_await task;
  if (outcome.ok()) {
    outcome->history = engine.committer.history();
  } else {
    co_await job.PrepareToEnd();
  }
  co_return std::move(outcome);
}

}  // namespace gatherd
