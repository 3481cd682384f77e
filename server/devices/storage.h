#ifndef GATHERD_SERVER_DEVICES_STORAGE_H_
#define GATHERD_SERVER_DEVICES_STORAGE_H_

#include <memory>
#include <utility>
#include <vector>

#include "base/mutex.h"
#include "kernels/plan/indices.h"
#include "kernels/tensor/buffer.h"

namespace gatherd {

class Device;
class Storage;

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

  const Buffer& bytes() const;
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

// The bytes of one tensor or index table. The host has the truth, and each
// device at most one copy, which all the snapshots for that device share.
// Thread-safe.
class Storage : public std::enable_shared_from_this<Storage> {
 public:
  // Makes a Storage, and pins it for `device`.
  static Snapshot Create(Buffer bytes, Device& device);

  explicit Storage(Buffer bytes) : bytes_(std::move(bytes)) {}

  // Uploads nothing: the first pass that needs the copy does.
  Snapshot Pin(Device& device);

 private:
  friend class Snapshot;

  const Buffer bytes_;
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
