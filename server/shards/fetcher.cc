#include "server/shards/fetcher.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <span>
#include <utility>

#include "server/shards/excerpt.h"
#include "server/shards/fetch.h"

namespace gatherd {
namespace {

// When memory is short, a window shrinks to this.
constexpr int64_t kSmallestWindow = 256 << 10;

// For results that need many windows anyway. Larger ones would only take more
// memory, here and in gRPC.
constexpr int64_t kStreamingWindow = 2 << 20;

constexpr int64_t kRunsPerMicrosecond = 10;

// What a window must have room for, to take one of these runs.
int64_t RoomFor(const Runs& runs, const Plan& plan) {
  return std::max(runs.length() * WidthOf(plan.type.dtype), kShortestFetch);
}

// The front of `rest` that needs about `room` bytes. It is of whole runs, or
// lies within one.
Range FrontThatFits(const Plan& plan, Range rest, int64_t room) {
  const Runs runs(ReadsOf(plan, {0, plan.size()}).plan);
  const int64_t width = WidthOf(plan.type.dtype);
  const int64_t length = runs.length();
  const int64_t whole_runs = room / RoomFor(runs, plan);
  int64_t size = whole_runs > 0 ? whole_runs * length : room / width;
  if (plan.pooling) {
    size = ElementsWithin(plan, rest, size * width);
  } else if (whole_runs == 0 || rest.begin % length != 0) {
    size = std::min(size, length - rest.begin % length);
  }
  return {rest.begin, rest.begin + std::min(size, rest.size())};
}

// `elements` are all that `reads` gives.
void ZeroGuarded(const Reads& reads, std::span<std::byte> elements) {
  Plan plan = reads.plan;
  plan.guards = reads.guards;
  int64_t end = 0;
  const auto zero_until = [&](int64_t offset) {
    std::fill(elements.begin() + end, elements.begin() + offset, std::byte{0});
  };
  Runs(std::move(plan)).Visit(reads.range, [&](std::span<const ByteRun> kept) {
    for (const ByteRun& run : kept) {
      zero_until(run.output);
      end = run.output + run.size;
    }
  });
  zero_until(std::ssize(elements));
}

// The same pooling, of the rows that `reads` lists and `rows` gives.
Plan PoolingOver(const Plan& plan, const Reads& reads, const Plan& rows) {
  const int64_t first_row = reads.range.begin / reads.plan.shape()[1];
  Formula offset = rows.offset;
  offset.affine.constant -=
      offset.affine.strides[0] * first_row + reads.first_column;
  offset.affine.strides[1] = plan.shape()[1] > 1 ? 1 : 0;
  for (Lookup& lookup : offset.lookups)
    lookup.position.constant -= lookup.position.strides[0] * first_row;
  return {.type = plan.type, .offset = offset, .pooling = plan.pooling};
}

}  // namespace

Fetcher::Fetcher(std::vector<const Pass*> passes, const MemoryPool& pool,
                 TimeSlice& slice, const Requester& requester)
    : passes_(std::move(passes)),
      pool_(pool),
      slice_(slice),
      requester_(requester) {
  for (const Pass* const pass : passes_) {
    if (pass->plan.type.byte_size() > 4 * kMaxShardReadBytes)
      window_bytes_ = kStreamingWindow;
  }
}

Task<absl::Status> Fetcher::Run(Range range, Buffer destination) {
  for (int64_t offset = 0; range.size() > 0;) {
    while (window_.empty()) {
      const absl::Status status = co_await FetchWindow();
      if (ReasonOf(status) == Reason::kOutOfMemory &&
          window_bytes_ > kSmallestWindow) {
        window_bytes_ /= 4;
      } else {
        GATHERD_CO_RETURN_IF_ERROR(status);
      }
    }
    const Piece& piece = window_.front();
    const int64_t end = std::min(range.end, piece.range.end);
    const int64_t size =
        (end - range.begin) * WidthOf(piece.local.plan.type.dtype);
    const PassPart part{&piece.local,
                        {range.begin - piece.shift, end - piece.shift},
                        destination.Part(offset, size)};
    GATHERD_CO_RETURN_IF_ERROR(
        co_await piece.local.device->Run({&part, 1}, requester_));
    if (end == piece.range.end) window_.pop_front();
    range.begin = end;
    offset += size;
  }
  co_return absl::OkStatus();
}

Task<absl::Status> Fetcher::FetchWindow() {
  std::deque<Piece> window;
  std::vector<ShardRead> reads;
  Cursor next = next_;
  for (int64_t room = window_bytes_;
       room > window_bytes_ / 16 && next.pass < passes_.size();) {
    const Pass& whole = *passes_[next.pass];
    const Plan& plan = whole.plan;
    if (next.element == plan.size()) {
      next = {.pass = next.pass + 1};
      continue;
    }
    const Range range = FrontThatFits(plan, {next.element, plan.size()}, room);
    next.element = range.end;
    Reads read = ReadsOf(plan, range);
    const Runs runs(read.plan);
    const int64_t count = read.range.size() / runs.length();
    const int64_t bytes = read.range.size() * WidthOf(plan.type.dtype);
    room -= std::max(bytes, count * kShortestFetch);
    co_await slice_.Spend(Cost(1 + count / kRunsPerMicrosecond) +
                          CostOfBytes(bytes));
    GATHERD_CO_ASSIGN_OR_RETURN(
        Excerpt excerpt, PlanExcerpt(*whole.source.storage()->sharded(), runs,
                                     read.range, pool_));
    reads.append_range(std::views::as_rvalue(excerpt.reads));
    window.push_back(
        {&whole, range, std::move(read), std::move(excerpt.pass), range.begin});
  }
  GATHERD_CO_RETURN_IF_ERROR(co_await FetchAll(std::move(reads), requester_));
  co_await slice_.Spend(Cost::zero());  // Waiting has changed the thread.
  for (Piece& piece : window)
    GATHERD_CO_RETURN_IF_ERROR(co_await Complete(piece));
  window_ = std::move(window);
  next_ = next;
  co_return absl::OkStatus();
}

Task<absl::Status> Fetcher::Complete(Piece& piece) {
  const Plan& plan = piece.whole->plan;
  const Reads& reads = piece.reads;
  Pass& local = piece.local;
  const int64_t columns = plan.pooling ? reads.plan.shape()[1] : 1;
  if (!reads.guards.empty() ||
      (plan.pooling && local.plan.shape()[1] != columns)) {
    const TensorType type{plan.type.dtype,
                          {reads.range.size() / columns, columns}};
    co_await slice_.Spend(local.cost() + Cost(reads.range.size() / 256));
    GATHERD_CO_ASSIGN_OR_RETURN(const Tensor copy,
                                Tensor::Allocate(type, pool_));
    const Snapshot source = Storage::Create(copy.buffer, *local.device);
    GATHERD_CO_RETURN_IF_ERROR(
        co_await local.device->Compute(local, source, requester_));
    local = {local.device, Plan::Identity(type), source};
    if (!reads.guards.empty()) ZeroGuarded(reads, copy.buffer.bytes());
  }
  if (plan.pooling) {
    local.plan = PoolingOver(plan, reads, local.plan);
    piece.shift = 0;
  }
  co_return absl::OkStatus();
}

}  // namespace gatherd
