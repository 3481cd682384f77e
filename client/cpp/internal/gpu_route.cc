#include "client/cpp/internal/gpu_route.h"

#include <algorithm>
#include <bit>
#include <chrono>
#include <ranges>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "proto/wire/convert.h"
#include "proto/wire/shared_memory.h"

namespace gatherd::internal {
namespace {

using Slot = GpuPool::Slot;

constexpr std::chrono::seconds kPauseAfterRefusal{10};

// The size of the results may change between attempts, as a table may.
constexpr int kMaxAttempts = 4;

std::unexpected<std::string> Because(const absl::Status& status) {
  return std::unexpected(std::string(status.message()));
}

void Describe(const Slot& slot, v1::GpuSlot& message) {
  message.set_block(slot.block_id());
  message.set_offset(slot.offset);
  message.set_size(slot.size);
}

int64_t SpaceFor(const std::ranges::range auto& types) {
  int64_t size = 0;
  for (const TensorType& type : types)
    size += wire::SpaceInBlock(type.byte_size());
  return size;
}

// Whether this answer shows that no worker can still use the request's slots.
// One that was killed may.
bool LeftSlotsAlone(const absl::Status& status) {
  return status.ok() || absl::IsInvalidArgument(status) ||
         absl::IsOutOfRange(status) || absl::IsNotFound(status) ||
         absl::IsFailedPrecondition(status);
}

// Copies the inputs into a slot, each in the order of its own stream.
absl::StatusOr<Slot> PackInputs(const Request& request, GpuPool& pool) {
  const int64_t size = SpaceFor(std::views::transform(
      request.on_gpu, [](const auto& input) { return input.tensor->type; }));
  GATHERD_ASSIGN_OR_RETURN(Slot slot, pool.Take(std::max<int64_t>(size, 1)));
  std::vector<Gpu::Stream> streams;
  absl::Status status;
  for (Gpu::Address next = slot.address(); const auto& input : request.on_gpu) {
    const GpuTensor& tensor = *input.tensor;
    const int64_t bytes = tensor.type.byte_size();
    if (bytes == 0 || !status.ok()) continue;
    status = pool.gpu().CopyWithin(std::bit_cast<Gpu::Address>(tensor.data),
                                   bytes, next, tensor.stream);
    next += wire::SpaceInBlock(bytes);
    if (!std::ranges::contains(streams, tensor.stream))
      streams.push_back(tensor.stream);
  }
  for (const Gpu::Stream stream : streams)
    status.Update(pool.gpu().Synchronize(stream));
  GATHERD_RETURN_IF_ERROR(status);
  return slot;
}

// Makes the answer's results views of `slot`, which may be null if they are all
// empty. Those that have bytes on the host are copied there first.
absl::Status ViewOnGpu(Slot slot, GpuPool& pool, Answer& answer) {
  if (SpaceFor(std::views::transform(answer.results, &Tensor::type)) >
      slot.size)
    return absl::InternalError("the server's results do not fit their slot");
  Gpu::Address next = slot.block == nullptr ? 0 : slot.address();
  const std::shared_ptr<const void> owner =
      slot.block == nullptr ? nullptr : pool.Lend(std::move(slot));
  for (Tensor& result : std::exchange(answer.results, {})) {
    if (result.buffer.size() > 0)
      GATHERD_RETURN_IF_ERROR(pool.gpu().Upload(result.buffer.bytes(), next));
    const int64_t space = wire::SpaceInBlock(result.type.byte_size());
    answer.gpu_results.push_back({.type = std::move(result.type),
                                  .gpu = pool.gpu().ordinal(),
                                  .data = std::bit_cast<void*>(next),
                                  .owner = owner});
    next += space;
  }
  return absl::OkStatus();
}

absl::Status CopyResultsToGpu(GpuPool& pool, Answer& answer) {
  const int64_t size =
      SpaceFor(std::views::transform(answer.results, &Tensor::type));
  Slot slot;
  if (size > 0) {
    GATHERD_ASSIGN_OR_RETURN(slot, pool.Take(size));
  }
  return ViewOnGpu(std::move(slot), pool, answer);
}

// Offers slots until one fits. `offers` ends as those of the last attempt.
Task<std::expected<absl::StatusOr<Answer>, std::string>> Negotiate(
    v1::GpuUse& use, GpuPool& pool, const GpuRoute::Ways& ways,
    std::vector<Slot>& offers) {
  for (int attempt = 0; attempt < kMaxAttempts; ++attempt) {
    use.clear_offers();
    for (const Slot& offer : offers) Describe(offer, *use.add_offers());
    std::optional<absl::StatusOr<Answer>> answer = co_await ways.with_arena();
    if (!answer) co_return std::unexpected("the shared memory has gone");
    if (!answer->ok() || !(*answer)->outcome().has_gpu_bytes_needed())
      co_return *std::move(answer);

    for (Slot& offer : std::exchange(offers, {}))
      pool.GiveBack(std::move(offer));
    absl::StatusOr<Slot> slot =
        pool.Take((*answer)->outcome().gpu_bytes_needed());
    if (!slot.ok()) co_return Because(slot.status());
    offers.push_back(*std::move(slot));
    // The server may have forgotten the block.
    const absl::Status shared =
        pool.Share(offers.back(), ways.arena->socket(), /*again=*/true);
    if (!shared.ok()) co_return Because(shared);
  }
  co_return std::unexpected("the server takes no GPU memory");
}

}  // namespace

Task<absl::StatusOr<Answer>> GpuRoute::Run(Request& request, const Ways& ways) {
  GATHERD_CO_ASSIGN_OR_RETURN(
      const std::shared_ptr<GpuPool> pool,
      PoolOf(request.to ? request.to->gpu
                        : request.on_gpu.front().tensor->gpu));
  const absl::Cleanup trim = [&] { pool->Trim(); };
  const auto elsewhere = [&](const Request::GpuInput& input) {
    return input.tensor->gpu != pool->gpu().ordinal();
  };
  // The host needs the bytes of a stored tensor, and a slot would be a third
  // copy of them on the GPU.
  if (request.stores_gpu_input ||
      std::ranges::any_of(request.on_gpu, elsewhere))
    GATHERD_CO_RETURN_IF_ERROR(FetchInputs(request));
  Attempt direct = co_await RunDirect(request, *pool, ways);
  if (direct) {
    if (direct->ok()) (*direct)->route = "within the GPU";
    co_return *std::move(direct);
  }

  GATHERD_CO_RETURN_IF_ERROR(FetchInputs(request));
  GATHERD_CO_ASSIGN_OR_RETURN(Answer answer, co_await ways.any());
  answer.route = "through the host, because " + direct.error();
  if (request.to && !request.to->or_host)
    GATHERD_CO_RETURN_IF_ERROR(CopyResultsToGpu(*pool, answer));
  co_return answer;
}

void GpuRoute::Close() {
  mutex_.Lock();
  const Pools closing = std::exchange(pools_, {});
  mutex_.Unlock();
  for (const auto& pool : std::views::values(closing)) pool->Close();
}

void GpuRoute::Restart() {
  const MutexLock lock(mutex_);
  if (!pools_.empty())
    std::ignore = std::make_unique<Pools>(std::exchange(pools_, {})).release();
}

absl::StatusOr<std::shared_ptr<GpuPool>> GpuRoute::PoolOf(int gpu) {
  const MutexLock lock(mutex_);
  if (const auto found = pools_.find(gpu); found != pools_.end())
    return found->second;
  GATHERD_ASSIGN_OR_RETURN(std::shared_ptr<Gpu> opened, Gpu::Open(gpu));
  return pools_[gpu] = std::make_shared<GpuPool>(std::move(opened));
}

Task<GpuRoute::Attempt> GpuRoute::RunDirect(Request& request, GpuPool& pool,
                                            const Ways& ways) {
  if (ways.arena == nullptr)
    co_return std::unexpected("the client shares no memory with the server");
  if (!request.to && request.on_gpu.empty())
    co_return std::unexpected("an input is stored, or lies on another GPU");
  if (request.accelerator.empty())
    co_return std::unexpected("the request computes on the CPU");
  const absl::StatusOr<std::string> uuid = co_await ways.arena->UuidOf(
      request.accelerator, ways.connection, ways.patience);
  if (!uuid.ok()) co_return absl::StatusOr<Answer>(uuid.status());
  if (*uuid != pool.gpu().uuid()) {
    co_return std::unexpected(
        absl::StrCat("the server's ", request.accelerator,
                     " is not this process's cuda:", pool.gpu().ordinal()));
  }
  if (const MutexLock lock(mutex_); Clock::now() < refused_until_)
    co_return std::unexpected(refusal_);

  v1::RunRequest& program = *request.first->mutable_request();
  v1::GpuUse& use = *program.mutable_gpu();
  const absl::Cleanup restore = [&] { program.clear_gpu(); };
  use.set_device(request.accelerator);
  use.set_takes_results(request.to.has_value());
  std::optional<Slot> inputs;
  if (!request.on_gpu.empty()) {
    absl::StatusOr<Slot> packed = PackInputs(request, pool);
    if (!packed.ok()) co_return Because(packed.status());
    inputs = *std::move(packed);
    const absl::Status shared =
        pool.Share(*inputs, ways.arena->socket(), /*again=*/false);
    if (!shared.ok()) co_return Because(shared);
    Describe(*inputs, *use.mutable_inputs());
  }
  std::vector<Slot> offers;
  if (request.to) offers = pool.TakeOneOfEach();

  Attempt attempt = co_await Negotiate(use, pool, ways, offers);
  if (attempt &&
      !(WasAnswered(attempt->status()) && LeftSlotsAlone(attempt->status())))
    co_return attempt;
  Slot chosen;
  if (attempt && attempt->ok() && (*attempt)->outcome().has_gpu_offer() &&
      (*attempt)->outcome().gpu_offer() < offers.size()) {
    const auto offer = offers.begin() + (*attempt)->outcome().gpu_offer();
    chosen = std::move(*offer);
    offers.erase(offer);
  }
  if (inputs) pool.GiveBack(*std::move(inputs));
  for (Slot& offer : offers) pool.GiveBack(std::move(offer));
  if (!attempt) co_return attempt;

  if (ReasonOf(attempt->status()) == Reason::kGpuBlockRefused) {
    const MutexLock lock(mutex_);
    refused_until_ = Clock::now() + kPauseAfterRefusal;
    co_return std::unexpected(refusal_ =
                                  std::string(attempt->status().message()));
  }
  if (!attempt->ok() || !request.to) co_return attempt;
  const absl::Status viewed = ViewOnGpu(std::move(chosen), pool, **attempt);
  co_return viewed.ok() ? std::move(attempt) : absl::StatusOr<Answer>(viewed);
}

// Turns the inputs that are on a GPU into streamed ones, for good.
absl::Status GpuRoute::FetchInputs(Request& request) {
  for (const auto& [number, tensor] : request.on_gpu) {
    const int64_t size = tensor->type.byte_size();
    GATHERD_ASSIGN_OR_RETURN(const std::shared_ptr<GpuPool> pool,
                             PoolOf(tensor->gpu));
    GATHERD_ASSIGN_OR_RETURN(const Buffer bytes, host_.Allocate(size));
    if (size > 0) {
      GATHERD_RETURN_IF_ERROR(
          pool->gpu().Download(std::bit_cast<Gpu::Address>(tensor->data),
                               bytes.bytes(), tensor->stream));
    }
    v1::Input& input =
        *request.first->mutable_request()->mutable_inputs(number);
    wire::WriteType(tensor->type, *input.mutable_streamed());
    request.payload.Append(bytes);
    request.input_bytes += size;
  }
  request.on_gpu.clear();
  return absl::OkStatus();
}

}  // namespace gatherd::internal
