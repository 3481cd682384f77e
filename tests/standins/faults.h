// Fault injection for the stand-in runtimes, which tests steer from outside the
// worker process. support/standins.py is the other end.

#ifndef GATHERD_TESTS_STANDINS_FAULTS_H_
#define GATHERD_TESTS_STANDINS_FAULTS_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace gatherd::standin {

enum class Fault : uint8_t {
  kNone,
  kRecoverable,  // The call fails with a code that leaves the context usable.
  kSticky,       // The context is lost, and unfinished work leaves garbage.
  kCrash,
  kHang,
};

// What tests count, beside the calls. support/standins.py has the same list.
enum class Counter : uint8_t {
  kSynchronises,
  kLaunches,
  kAllocations,  // Of device memory.
  kPins,
  kImports,
  kBytesToDevice,
  kBytesToHost,
  kBytesReserved,  // From the driver, now. A new worker starts it afresh.
};
inline constexpr int kCounters = 8;

// Thread-safe. It carries out a crash or a hang itself, and so never returns
// one.
class FaultInjector {
 public:
  // `device` is "cuda:0" or the like. The controls are the file of that name in
  // the folder GATHERD_STANDIN_CONTROLS; without that variable they are
  // private.
  explicit FaultInjector(const std::string& device);
  FaultInjector(const FaultInjector&) = delete;
  FaultInjector& operator=(const FaultInjector&) = delete;
  ~FaultInjector();

  // A stand-in calls this first in every function that can fail, once a device
  // has been chosen. A function that cannot fail recoverably, such as a free,
  // ignores kRecoverable.
  Fault OnCall();

  // A stand-in calls this as it carries out a copy to the host. Bytes that
  // begin with "!sticky!", "!crash!!" or "!hang!!!" cause that fault, which
  // gives tests a request that faults every time.
  static Fault OnResult(std::span<const std::byte> bytes);

  // Makes calls [first, first + count) fail, counting from the next call as 0.
  void Arm(Fault fault, int64_t first, int64_t count = 1);

  int64_t calls() const;

  std::atomic<int64_t>& counter(Counter which);

 private:
  struct Controls;

  Controls* controls_;
};

// Reports that the code under test broke a rule of the vendor's, and aborts.
[[noreturn]] void Violation(const std::string& rule);

}  // namespace gatherd::standin

#endif  // GATHERD_TESTS_STANDINS_FAULTS_H_
