// The state of a stand-in GPU, which runtime.cc and driver.cc drive and tests
// may inspect.

#ifndef GATHERD_TESTS_STANDINS_CUDA_DEVICE_H_
#define GATHERD_TESTS_STANDINS_CUDA_DEVICE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <span>
#include <string>

#include "tests/standins/faults.h"

namespace gatherd::standin {

// Fills memory that nobody should rely on.
inline constexpr int kGarbage = 0xCD;

// Thread-safe. Whatever is still held when it is destroyed is a Violation.
class Gpu {
 public:
  static constexpr int64_t kMemoryBytes = int64_t{32} << 30;

  enum class Kind : uint8_t {
    kPromised,  // Device memory, until its stream reaches the allocation.
    kMemory,
    kMapped,  // Device memory too, which other processes may share.
    kPinned,
    kRegistered,
    kStream,
    kPool,
  };

  // GATHERD_STANDIN_GPUS, or 1.
  static int Count();
  static Gpu& At(int ordinal);

  // The calling thread's device, or null.
  static Gpu*& Current();

  explicit Gpu(int ordinal);
  ~Gpu();

  // Which GPU of the machine it is. GATHERD_STANDIN_FIRST_GPU is that of
  // ordinal 0, as CUDA_VISIBLE_DEVICES would have it.
  int identity() const { return identity_; }

  FaultInjector& faults() { return faults_; }

  // Whether a sticky error has happened. Clearing it stands for a new process.
  bool lost() const { return lost_; }
  void set_lost(bool lost) { lost_ = lost; }

  // False if the bytes overlap others, or if the device's memory is full.
  bool Hold(Kind kind, const void* start, size_t size);
  void Deliver(const void* promised);
  void Release(Kind kind, const void* start);

  // The held bytes of that kind around `address`, or none.
  std::span<const std::byte> Find(Kind kind, const void* address) const;

  // The same for either kind of device memory.
  std::span<const std::byte> FindMemory(const void* address) const;

  // A Violation unless exactly the sides that should be are device memory.
  void CheckCopy(const void* to, bool to_device, const void* from,
                 bool from_device, size_t size) const;

  int64_t memory_used() const { return memory_used_; }
  int64_t held_count() const;

 private:
  struct Held {
    Kind kind;
    size_t size;
  };

  const int identity_;
  std::string name_;
  FaultInjector faults_;
  std::atomic<bool> lost_ = false;
  std::atomic<int64_t> memory_used_ = 0;
  mutable std::mutex mutex_;
  std::map<const std::byte*, Held> held_;
};

}  // namespace gatherd::standin

#endif  // GATHERD_TESTS_STANDINS_CUDA_DEVICE_H_
