#include "server/worker/protocol.h"

#include "absl/strings/str_cat.h"

namespace gatherd::worker {
namespace {

template <typename Message>
absl::StatusOr<Message> Parse(const std::string& bytes) {
  Message message;
  if (message.ParseFromString(bytes) && message.version() == kVersion)
    return message;
  return absl::FailedPreconditionError(absl::StrCat(
      "the server and its worker come from different releases: one speaks "
      "version ",
      kVersion, " of their protocol, and the other ", message.version()));
}

void Write(const Affine& affine, AffineMessage& message) {
  message.set_constant(affine.constant);
  message.mutable_strides()->Assign(affine.strides.begin(),
                                    affine.strides.end());
}

Affine Read(const AffineMessage& message) {
  return {message.constant(),
          Dims(message.strides().begin(), message.strides().end())};
}

void Write(const Formula& formula, FormulaMessage& message) {
  Write(formula.affine, *message.mutable_affine());
  for (const Lookup& lookup : formula.lookups) {
    LookupMessage& written = *message.add_lookups();
    written.set_narrow(lookup.table.narrow);
    Write(lookup.position, *written.mutable_position());
    written.set_scale(lookup.scale);
  }
}

Formula Read(const FormulaMessage& message) {
  Formula formula{Read(message.affine())};
  for (const LookupMessage& lookup : message.lookups()) {
    Lookup& read = formula.lookups.emplace_back();
    read.table.narrow = lookup.narrow();
    read.position = Read(lookup.position());
    read.scale = lookup.scale();
  }
  return formula;
}

}  // namespace

absl::StatusOr<Command> ParseCommand(const std::string& bytes) {
  return Parse<Command>(bytes);
}

absl::StatusOr<Reply> ParseReply(const std::string& bytes) {
  return Parse<Reply>(bytes);
}

absl::StatusOr<Census> ParseCensus(const std::string& bytes) {
  return Parse<Census>(bytes);
}

void WritePlan(const Plan& plan, PlanMessage& message) {
  message.set_dtype(static_cast<int>(plan.type.dtype));
  message.mutable_shape()->Assign(plan.shape().begin(), plan.shape().end());
  Write(plan.offset, *message.mutable_offset());
  for (const Formula& guard : plan.guards) Write(guard, *message.add_guards());
  message.set_masked(plan.mask.has_value());
  if (!plan.pooling) return;
  PoolingMessage& pooling = *message.mutable_pooling();
  pooling.set_mode(static_cast<int>(plan.pooling->mode));
  pooling.set_rows(plan.pooling->rows);
  pooling.set_weighted(plan.pooling->weights.has_value());
}

Plan ReadPlan(const PlanMessage& message) {
  Plan plan{{static_cast<DType>(message.dtype()),
             Shape(message.shape().begin(), message.shape().end())},
            Read(message.offset())};
  for (const FormulaMessage& guard : message.guards())
    plan.guards.push_back(Read(guard));
  if (message.masked()) plan.mask.emplace(Buffer(), Buffer());
  if (message.has_pooling()) {
    const PoolingMessage& pooling = message.pooling();
    plan.pooling = {static_cast<BagMode>(pooling.mode()), pooling.rows()};
    if (pooling.weighted()) plan.pooling->weights.emplace();
  }
  return plan;
}

}  // namespace gatherd::worker
