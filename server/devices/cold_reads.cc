#include "server/devices/cold_reads.h"

#include <algorithm>
#include <compare>
#include <future>
#include <iterator>
#include <ranges>
#include <thread>
#include <utility>
#include <vector>

#include "base/status.h"
#include "kernels/plan/runs.h"
#include "server/async/waiter.h"
#include "server/devices/mapped_file.h"

namespace gatherd {
namespace {

// The pages that are fetched before any is read. They fit in the cache of a
// small container.
constexpr int64_t kWindowPages = 8192;

struct FilePage {
  FilePages* file;
  int64_t number;

  auto operator<=>(const FilePage&) const = default;
};

// Goes through what a range of a pass reads, and finds the pages that it lacks.
class ColdPageFinder {
 public:
  ColdPageFinder(const Pass& pass, Range range)
      : ColdPageFinder(*pass.source.storage(), ReadsOf(pass.plan, range)) {}

  bool done() const { return rest_.size() == 0; }

  // The source's bytes that one step covers: about half a window's pages.
  int64_t step_bytes() const {
    return kWindowPages / 2 * std::min<int64_t>(runs_.length() * width_, 4096);
  }

  void Step(std::vector<FilePage>& cold) {
    const Range step{rest_.begin,
                     std::min(rest_.end, rest_.begin + step_bytes() / width_)};
    rest_.begin = step.end;
    runs_.Visit(step, [&](std::span<const ByteRun> runs) {
      for (const ByteRun& run : runs) {
        const int64_t first = file_.PageOf(source_ + run.source);
        const int64_t last = file_.PageOf(source_ + run.source + run.size - 1);
        // Most rows end here, with no branch on whether they lie in two pages.
        if (last - first <= 1 && until_sample_ > 0 && file_.SeemsWarm(first) &&
            file_.SeemsWarm(last)) {
          until_sample_ -= last != std::exchange(previous_page_, last) ? 1 : 0;
          continue;
        }
        for (int64_t page = first; page <= last; ++page) {
          if (page != std::exchange(previous_page_, page) && !IsWarm(page))
            cold.push_back({&file_, page});
        }
      }
    });
  }

 private:
  static constexpr int64_t kWidestSampleGap = 1024;

  ColdPageFinder(const Storage& source, Reads reads)
      : source_(source.bytes().data()),
        file_(source.file()->pages()),
        width_(WidthOf(reads.plan.type.dtype)),
        runs_(std::move(reads.plan)),
        rest_(reads.range) {}

  bool IsWarm(int64_t page) {
    if (!file_.SeemsWarm(page)) return false;
    if (until_sample_-- > 0) return true;
    until_sample_ = sample_gap_ = std::min(2 * sample_gap_, kWidestSampleGap);
    return file_.Verify(page);
  }

  const std::byte* const source_;
  FilePages& file_;
  const int64_t width_;
  const Runs runs_;
  Range rest_;
  int64_t previous_page_ = -1;
  int64_t sample_gap_ = 16;
  int64_t until_sample_ = static_cast<int64_t>(
      file_.NextTurn() %
      std::clamp<int64_t>(rest_.size() / runs_.length(), 1, sample_gap_));
};

// Maps the early pages while it asks for later ones, so the disk never idles.
void FetchInOrder(std::span<const FilePage> pages) {
  constexpr int64_t kPagesInFlight = 128;
  const auto adjacent = [](const FilePage& a, const FilePage& b) {
    return a.file == b.file && a.number + 1 == b.number;
  };
  auto awaited = pages.begin();
  const auto await_until = [&](auto end) {
    for (; awaited < end; ++awaited) awaited->file->Await(awaited->number);
  };
  for (int64_t turn = 1;
       const auto stretch : std::views::chunk_by(pages, adjacent)) {
    stretch.front().file->Request(stretch.front().number, std::ssize(stretch));
    await_until(stretch.begin() -
                std::min(stretch.begin() - pages.begin(), kPagesInFlight));
    // Or a warm request that needs this core waits for the scheduler's tick.
    if (turn++ % 8 == 0) std::this_thread::yield();
  }
  await_until(pages.end());
}

// One core asks for pages more slowly than a fast disk delivers them. The
// kernels' threads must not wait for a disk, so these are others.
void Fetch(std::span<const FilePage> pages) {
  constexpr size_t kPagesPerThread = 512;
  static const size_t kMostThreads =
      std::clamp(std::thread::hardware_concurrency(), 1U, 4U);
  const size_t share =
      std::max(pages.size() / kMostThreads + 1, kPagesPerThread);
  std::vector<std::future<void>> others;
  for (; pages.size() > share; pages = pages.subspan(share))
    others.push_back(std::async(FetchInOrder, pages.first(share)));
  FetchInOrder(pages);
  for (const std::future<void>& other : others) other.wait();
}

// Collects pieces of passes until their cold pages fill a window.
class Window {
 public:
  explicit Window(const std::stop_token& stop) : stop_(stop) {}

  absl::Status Add(const PassPart& part) {
    const Pass& pass = *part.pass;
    std::byte* const out = std::get<Buffer>(part.destination).data();
    const MappedFile* const file = pass.source.storage()->file();
    if (file == nullptr) return RunOnHost(pass, part.range, out, stop_);
    GATHERD_RETURN_IF_ERROR(file->CheckIntact());
    const int64_t piece_bytes = ColdPageFinder(pass, part.range).step_bytes();
    for (Range rest = part.range; rest.size() > 0;) {
      const Range piece = FirstPiece(pass.plan, rest, piece_bytes);
      for (ColdPageFinder finder(pass, piece); !finder.done();
           finder.Step(cold_)) {
        GATHERD_RETURN_IF_ERROR(CheckNotStopped(stop_));
        if (std::ssize(cold_) >= kWindowPages) GATHERD_RETURN_IF_ERROR(Flush());
      }
      if (pieces_.empty() || pieces_.back().part != &part)
        pieces_.push_back({&part, piece});
      pieces_.back().range.end = rest.begin = piece.end;
    }
    return absl::OkStatus();
  }

  // Fetches the pages, and computes the pieces.
  absl::Status Flush() {
    std::ranges::sort(cold_);
    cold_.erase(std::ranges::unique(cold_).begin(), cold_.end());
    Fetch(cold_);
    absl::Status status;
    for (const auto& [part, range] : std::exchange(pieces_, {})) {
      const int64_t offset = (range.begin - part->range.begin) *
                             WidthOf(part->pass->plan.type.dtype);
      status.Update(RunOnHost(
          *part->pass, range,
          std::get<Buffer>(part->destination).data() + offset, stop_));
    }
    for (const FilePage& page : std::exchange(cold_, {}))
      page.file->NoteRead(page.number);
    return status;
  }

 private:
  struct Piece {
    const PassPart* part;
    Range range;
  };

  // It keeps a long bag whole, since each slice of its columns reads the same
  // pages.
  static Range FirstPiece(const Plan& plan, Range range, int64_t bytes) {
    const int64_t unit = plan.pooling ? plan.shape()[1] : 1;
    const int64_t end = range.begin + ElementsWithin(plan, range, bytes);
    return {range.begin, std::min((end + unit - 1) / unit * unit, range.end)};
  }

  const std::stop_token& stop_;
  std::vector<Piece> pieces_;
  std::vector<FilePage> cold_;
};

}  // namespace

bool IsWarm(const Pass& pass, Range range) {
  constexpr int kMostSteps = 256;  // Some milliseconds.
  if (range.size() == 0 || pass.source.storage()->file() == nullptr)
    return true;
  std::vector<FilePage> cold;
  ColdPageFinder finder(pass, range);
  for (int steps = 0; steps < kMostSteps && !finder.done() && cold.empty();
       ++steps)
    finder.Step(cold);
  return finder.done() && cold.empty();
}

absl::Status RunCold(std::span<const PassPart> parts,
                     const std::stop_token& stop) {
  Window window(stop);
  for (const PassPart& part : parts) GATHERD_RETURN_IF_ERROR(window.Add(part));
  return window.Flush();
}

}  // namespace gatherd
