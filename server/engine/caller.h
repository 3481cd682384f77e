// All that the engine knows of a transport.

#ifndef GATHERD_SERVER_ENGINE_CALLER_H_
#define GATHERD_SERVER_ENGINE_CALLER_H_

#include <cstdint>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "base/task.h"
#include "kernels/tensor/tensor.h"
#include "server/async/thread_pool.h"
#include "server/devices/device.h"

namespace gatherd {

// Where a request's results go. The engine asks for their memory in order, a
// part at a time.
class Sink {
 public:
  virtual ~Sink() = default;

  // Gives the memory for the next part of a result that still lacks `bytes`: at
  // least one element of `width` bytes.
  virtual Task<absl::StatusOr<Destination>> NextPart(int64_t bytes,
                                                     int64_t width) = 0;

  // Whether the earlier parts must be complete before NextPart, as when it
  // would send them on.
  virtual bool IsFull(int64_t /*width*/) const { return true; }

  // The device whose memory it gives, or null for the host's.
  virtual Device* device() const { return nullptr; }
};

// Lays whole results out in memory that exists already, each on a multiple of
// `alignment`.
class MemorySink final : public Sink {
 public:
  MemorySink(Buffer memory, int64_t alignment)
      : memory_(std::move(memory)), alignment_(alignment) {}

  Task<absl::StatusOr<Destination>> NextPart(int64_t bytes,
                                             int64_t /*width*/) override {
    const int64_t space = (bytes + alignment_ - 1) / alignment_ * alignment_;
    co_return memory_.Part(std::exchange(next_, next_ + space), bytes);
  }

  bool IsFull(int64_t /*width*/) const override { return false; }

 private:
  const Buffer memory_;
  const int64_t alignment_;
  int64_t next_ = 0;
};

// The same in a client's memory on a device.
class SlotSink final : public Sink {
 public:
  SlotSink(DeviceSlot slot, int64_t alignment)
      : rest_(std::move(slot)), alignment_(alignment) {}

  Task<absl::StatusOr<Destination>> NextPart(int64_t bytes,
                                             int64_t /*width*/) override {
    DeviceSlot part = rest_;
    part.size = bytes;
    rest_.offset += (bytes + alignment_ - 1) / alignment_ * alignment_;
    co_return std::move(part);
  }

  Device* device() const override { return rest_.device; }

 private:
  DeviceSlot rest_;
  const int64_t alignment_;
};

// The front end's side of one request. The engine calls each method once at
// most, in this order.
class Caller {
 public:
  virtual ~Caller() = default;

  // What the request holds, outside the budget, while it waits for memory.
  virtual int64_t BytesHeldWhileWaiting() const = 0;

  // Fills the inputs that the program has only the types of, now that there is
  // room for them.
  virtual Task<absl::Status> Receive(std::span<const Buffer> inputs) = 0;

  // Chooses where results of these types, `bytes` in all, will go. They count
  // only if the request succeeds. `accelerated` says that a device which is
  // not local computes some.
  virtual Task<absl::StatusOr<Sink*>> OpenSink(
      std::span<const TensorType> types, int64_t bytes, bool accelerated,
      TimeSlice& slice) = 0;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_CALLER_H_
