#include "tests/standins/faults.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <string_view>
#include <utility>

namespace gatherd::standin {
namespace {

Fault CarryOut(Fault fault) {
  if (fault == Fault::kCrash) {
    std::signal(SIGSEGV, SIG_DFL);  // Past the sanitizer's handler.
    std::raise(SIGSEGV);
  }
  while (fault == Fault::kHang) pause();
  return fault;
}

}  // namespace

// All are int64, and outlive a worker if they are in a file.
struct FaultInjector::Controls {
  std::atomic<int64_t> calls;
  std::atomic<int64_t> fault;
  std::atomic<int64_t> count;
  // The calls until the first fault. Written last, so that arming is atomic.
  std::atomic<int64_t> countdown;
  std::array<std::atomic<int64_t>, kCounters> counters;
};

FaultInjector::FaultInjector(const std::string& device) {
  const char* folder = std::getenv("GATHERD_STANDIN_CONTROLS");
  const int fd = folder == nullptr ? memfd_create("controls", 0)
                                   : open((folder + ("/" + device)).c_str(),
                                          O_RDWR | O_CREAT, 0600);
  if (ftruncate(fd, sizeof(Controls)) != 0)
    Violation("cannot open the controls");
  controls_ = static_cast<Controls*>(mmap(
      nullptr, sizeof(Controls), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
  close(fd);
}

FaultInjector::~FaultInjector() { munmap(controls_, sizeof(Controls)); }

Fault FaultInjector::OnCall() {
  ++controls_->calls;
  const int64_t left = controls_->countdown--;
  if (left > 0 || left <= -controls_->count) return Fault::kNone;
  return CarryOut(static_cast<Fault>(controls_->fault.load()));
}

Fault FaultInjector::OnResult(std::span<const std::byte> bytes) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()),
                              bytes.size());
  if (text.starts_with("!crash!!")) return CarryOut(Fault::kCrash);
  if (text.starts_with("!hang!!!")) return CarryOut(Fault::kHang);
  return text.starts_with("!sticky!") ? Fault::kSticky : Fault::kNone;
}

void FaultInjector::Arm(Fault fault, int64_t first, int64_t count) {
  controls_->countdown = INT64_MAX;
  controls_->fault = static_cast<int64_t>(fault);
  controls_->count = count;
  controls_->countdown = first;
}

int64_t FaultInjector::calls() const { return controls_->calls; }

std::atomic<int64_t>& FaultInjector::counter(Counter which) {
  return controls_->counters[std::to_underlying(which)];
}

void Violation(const std::string& rule) {
  std::cerr << "STAND-IN VIOLATION: " << rule << '\n';
  std::abort();
}

}  // namespace gatherd::standin
