#include "client/cpp/progress.h"

#include <unistd.h>

#include <cstdio>
#include <string>

#include "absl/strings/str_format.h"

namespace gatherd {
namespace {

constexpr int kWidth = 30;
constexpr const char* kEraseLine = "\r\033[K";

void DrawBar(int64_t done, int64_t total) {
  if (done >= total) {
    std::fputs(kEraseLine, stderr);
    return;
  }
  const std::string bar(kWidth * done / total, '#');
  // NOLINTNEXTLINE(modernize-use-std-print): it throws if stderr is closed.
  absl::FPrintF(stderr, "%s[%-*s] %2d%%  %d of %d MiB", kEraseLine, kWidth, bar,
                100 * done / total, done >> 20, total >> 20);
}

}  // namespace

std::function<void(int64_t, int64_t)> TerminalProgress() {
  return isatty(STDERR_FILENO) != 0 ? DrawBar : nullptr;
}

}  // namespace gatherd
