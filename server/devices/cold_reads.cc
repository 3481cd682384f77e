#include "server/devices/cold_reads.h"

#include <algorithm>
#include <compare>
#include <future>
#include <iterator>
#include <ranges>
#include <vector>

#include "base/status.h"
#include "kernels/plan/runs.h"
#include "server/async/waiter.h"
#include "server/devices/mapped_file.h"

namespace gatherd {
namespace {

// The pages that are asked for at once. They fill any disk's queue, and fit in
// a small container's cache until they are read.
constexpr int64_t kWindowPages = 8192;

struct FilePage {
  FilePages* file;
  int64_t number;

  auto operator<=>(const FilePage&) const = default;
};

// Goes through a range of a pass's output, and finds the pages that it lacks.
class ColdPageFinder {
 public:
  ColdPageFinder(const Pass& pass, Range range)
      : plan_(pass.plan),
        source_(pass.source.storage()->bytes().data()),
        file_(pass.source.storage()->file()->pages()),
        rest_(range) {}

  Range rest() const { return rest_; }

  // Takes a step off the rest, which adds no more than about a window's pages.
  void Advance(std::vector<FilePage>& cold) {
    const Range step{rest_.begin,
                     rest_.begin + ElementsWithin(plan_, rest_, step_bytes_)};
    rest_.begin = step.end;
    ForEachRead(plan_, step, [&](std::span<const ByteRun> runs) {
      if (pages_unsampled_ >= kPagesPerSample) Sample(runs);
      for (const ByteRun& run : runs) {
        const Range pages = PagesOf(run);
        for (int64_t page = pages.begin; page < pages.end; ++page) {
          if (page == std::exchange(last_page_, page)) continue;
          ++pages_unsampled_;
          if (!file_.SeemsWarm(page)) cold.push_back({&file_, page});
        }
      }
    });
  }

 private:
  static constexpr int64_t kPagesPerSample = 200;

  Range PagesOf(const ByteRun& run) const {
    const std::byte* const first = source_ + run.source;
    return {file_.PageOf(first), file_.PageOf(first + run.size - 1) + 1};
  }

  void Sample(std::span<const ByteRun> runs) {
    const uint64_t turn = file_.NextTurn();
    const Range pages = PagesOf(runs[turn % runs.size()]);
    file_.Verify(pages.begin +
                 static_cast<int64_t>(turn * 7919 % pages.size()));
    pages_unsampled_ = 0;
  }

  const Plan& plan_;
  const std::byte* const source_;
  FilePages& file_;
  Range rest_;
  const int64_t step_bytes_ =
      kWindowPages / 2 * std::min<int64_t>(BytesPerRead(plan_), 4096);
  int64_t last_page_ = -1;
  int64_t pages_unsampled_ = kPagesPerSample;
};

void FetchInOrder(std::span<const FilePage> pages) {
  const auto adjacent = [](const FilePage& a, const FilePage& b) {
    return a.file == b.file && a.number + 1 == b.number;
  };
  for (const auto stretch : std::views::chunk_by(pages, adjacent))
    stretch.front().file->Request(stretch.front().number, std::ssize(stretch));
  for (const FilePage& page : pages) page.file->Await(page.number);
}

void Fetch(std::vector<FilePage> pages) {
  std::ranges::sort(pages);
  pages.erase(std::ranges::unique(pages).begin(), pages.end());
  // One core asks for pages more slowly than a fast disk delivers them. The
  // kernels' threads must not wait for a disk, so these are others.
  constexpr size_t kPagesPerThread = 1024;
  const size_t threads = 1 + pages.size() / kPagesPerThread;
  const size_t share = pages.size() / std::min<size_t>(threads, 4) + 1;
  std::span<const FilePage> rest = pages;
  std::vector<std::future<void>> others;
  for (; rest.size() > share; rest = rest.subspan(share))
    others.push_back(std::async(FetchInOrder, rest.first(share)));
  FetchInOrder(rest);
  for (const std::future<void>& other : others) other.wait();
}

}  // namespace

bool IsWarm(const Pass& pass, Range range) {
  if (pass.source.storage()->file() == nullptr) return true;
  std::vector<FilePage> cold;
  for (ColdPageFinder finder(pass, range);
       finder.rest().size() > 0 && cold.empty();)
    finder.Advance(cold);
  return cold.empty();
}

absl::Status RunCold(std::span<const PassPart> parts,
                     const std::stop_token& stop) {
  struct Piece {
    const Pass& pass;
    Range range;
    std::byte* out;
  };
  std::vector<Piece> pieces;
  std::vector<FilePage> cold;
  const auto run_pieces = [&] {
    Fetch(std::exchange(cold, {}));
    for (const auto& [pass, range, out] : std::exchange(pieces, {}))
      GATHERD_RETURN_IF_ERROR(RunOnHost(pass, range, out, stop));
    return absl::OkStatus();
  };
  for (const auto& [pass, range, destination] : parts) {
    std::byte* out = std::get<Buffer>(destination).data();
    const MappedFile* const file = pass->source.storage()->file();
    if (file == nullptr) {
      pieces.push_back({*pass, range, out});
      continue;
    }
    GATHERD_RETURN_IF_ERROR(file->CheckIntact());
    for (ColdPageFinder finder(*pass, range); finder.rest().size() > 0;) {
      const int64_t begin = finder.rest().begin;
      while (finder.rest().size() > 0 && std::ssize(cold) < kWindowPages) {
        GATHERD_RETURN_IF_ERROR(CheckNotStopped(stop));
        finder.Advance(cold);
      }
      pieces.push_back({*pass, {begin, finder.rest().begin}, out});
      out += pieces.back().range.size() * WidthOf(pass->plan.type.dtype);
      if (std::ssize(cold) >= kWindowPages)
        GATHERD_RETURN_IF_ERROR(run_pieces());
    }
  }
  return run_pieces();
}

}  // namespace gatherd
