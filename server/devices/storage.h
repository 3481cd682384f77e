#ifndef GATHERD_SERVER_DEVICES_STORAGE_H_
#define GATHERD_SERVER_DEVICES_STORAGE_H_

#include <memory>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "base/mutex.h"
#include "base/unique_fd.h"
#include "kernels/plan/indices.h"
#include "kernels/plan/plan.h"
#include "kernels/tensor/buffer.h"

namespace gatherd {

class Device;
class Storage;

// The pass that made bytes which the host lacks. A new worker runs it again. It
// holds no device memory, so a long program's earlier results can go.
struct Recipe {
  Plan plan;
  std::shared_ptr<Storage> source;
  std::vector<std::shared_ptr<Storage>> tables;
  // If set, the bytes are indices that the device must find to be below this.
  std::optional<int64_t> index_limit;
  // The recipes under this one, and the index tables that they keep on the
  // host.
  int depth = 0;
  int64_t retained_bytes = 0;
};

// Where a device gets bytes that the host lacks: it computes them, or they are
// a client's device memory, of which this is the descriptor.
using Origin = std::variant<Recipe, UniqueFd>;

// A Storage's place on one device. Destroying it frees that place.
class DeviceCopy {
 public:
  virtual ~DeviceCopy() = default;
};

// What every reader of a Storage holds. While it lives, the bytes stay as they
// are: on the host, and once they have got there, on the device that it was
// pinned for. Cheap to copy.
class Snapshot {
 public:
  Snapshot() = default;

  const std::shared_ptr<Storage>& storage() const { return storage_; }
  const Buffer& bytes() const;  // Absent if the host lacks them.
  IndexBound* index_bound() const;

  // Null if the device reads the host's bytes, or there are none.
  DeviceCopy* copy() const { return copy_.get(); }

  // The same bytes, for another device or the same.
  Snapshot On(Device& device) const;

 private:
  friend class Storage;

  Snapshot(std::shared_ptr<Storage> storage, std::shared_ptr<DeviceCopy> copy)
      : storage_(std::move(storage)), copy_(std::move(copy)) {}

  std::shared_ptr<Storage> storage_;
  std::shared_ptr<DeviceCopy> copy_;
};

// The bytes of one tensor or index table. The host has the truth, unless they
// serve one request only and have an Origin. Each device has at most one copy,
// which all the snapshots for that device share. Thread-safe.
class Storage : public std::enable_shared_from_this<Storage> {
 public:
  // Makes a Storage, and pins it for `device`.
  static Snapshot Create(Buffer bytes, Device& device);

  // The same for `size` bytes that only `device` can have, which is not local.
  static Snapshot Create(int64_t size, Origin origin, Device& device);

  explicit Storage(Buffer bytes, std::shared_ptr<const Origin> origin = nullptr)
      : bytes_(std::move(bytes)), origin_(std::move(origin)) {}

  // Null if the host has the bytes.
  const Origin* origin() const { return origin_.get(); }

  // Uploads nothing: the first pass that needs the copy does.
  Snapshot Pin(Device& device);

 private:
  friend class Snapshot;

  const Buffer bytes_;
  const std::shared_ptr<const Origin> origin_;
  IndexBound index_bound_;
  Mutex mutex_;
  std::vector<std::pair<const Device*, std::weak_ptr<DeviceCopy>>> copies_
      ABSL_GUARDED_BY(mutex_);
};

inline const Buffer& Snapshot::bytes() const { return storage_->bytes_; }

inline IndexBound* Snapshot::index_bound() const {
  return &storage_->index_bound_;
}

inline Snapshot Snapshot::On(Device& device) const {
  return storage_->Pin(device);
}

}  // namespace gatherd

#endif  // GATHERD_SERVER_DEVICES_STORAGE_H_
