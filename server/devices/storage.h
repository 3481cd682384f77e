#ifndef GATHERD_SERVER_DEVICES_STORAGE_H_
#define GATHERD_SERVER_DEVICES_STORAGE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "base/gate.h"
#include "base/mutex.h"
#include "base/unique_fd.h"
#include "kernels/plan/indices.h"
#include "kernels/plan/plan.h"
#include "kernels/tensor/buffer.h"
#include "server/devices/generation.h"

namespace gatherd {

class Device;
class MappedFile;
class Storage;
struct ShardedTensor;

// A Storage's place on one device. Destroying it frees that place.
class DeviceCopy {
 public:
  virtual ~DeviceCopy() = default;

  // Says that the host has written to those sectors. The next pass that needs
  // the copy brings them over, so a write never waits for a device.
  virtual void MarkChanged(std::span<const int64_t> sectors) = 0;
};

// What every reader of a Storage holds. While it lives, passes see the bytes as
// they were when it was taken. Cheap to copy.
class Snapshot {
 public:
  Snapshot() = default;

  const std::shared_ptr<Storage>& storage() const { return storage_; }
  IndexBound* index_bound() const;

  // Absent if the host lacks them. If there is a generation, writes may change
  // them, and only a pass may read them.
  Buffer bytes() const;
  int64_t size() const;
  const std::shared_ptr<Generation>& generation() const { return generation_; }
  bool outdated() const {
    return generation_ != nullptr && generation_->outdated();
  }

  // Null if the device reads the host's bytes, or there are none.
  DeviceCopy* copy() const { return copy_.get(); }

  // The same bytes, for another device or the same.
  Snapshot On(Device& device) const;

  // The same, but keeping no device's memory.
  Snapshot Unpinned() const;

  // The same without a generation: a write copies the tensor first. Nothing if
  // that is too late.
  std::optional<Snapshot> Frozen() const;

  // The same for a resident, which writes may change. The resident must hold a
  // claim.
  Snapshot Thawed() const;

  // A resident's, once a write has made this the newest generation.
  Snapshot At(std::shared_ptr<Generation> generation) const;

 private:
  friend class Storage;

  std::shared_ptr<Storage> storage_;
  std::shared_ptr<DeviceCopy> copy_;
  std::shared_ptr<Generation> generation_;
  std::shared_ptr<const void> claim_;
};

// The pass that made bytes which the host lacks. A new worker runs it again. It
// holds no device memory, so a long program's earlier results can go.
struct Recipe {
  Plan plan;
  Snapshot source;
  std::vector<Snapshot> tables;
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

// The bytes of one tensor or index table. The host has the truth, unless they
// serve one request only and have an Origin. Each device has at most one copy,
// which all the snapshots for that device share. Thread-safe.
class Storage : public std::enable_shared_from_this<Storage> {
 public:
  // Makes a Storage, and pins it for `device`.
  static Snapshot Create(Buffer bytes, Device& device);

  // The same for `size` bytes that only `device` can have, which is not local.
  static Snapshot Create(int64_t size, Origin origin, Device& device);

  // The same for `size` bytes from `offset` on in a file, which only the `cpu`
  // reads.
  static Snapshot Create(std::shared_ptr<MappedFile> file, int64_t offset,
                         int64_t size, Device& cpu);

  // The same for bytes that are spread over the shards.
  static Snapshot Create(ShardedTensor tensor);

  explicit Storage(Buffer bytes, std::unique_ptr<const Origin> origin = nullptr)
      : bytes_(std::move(bytes)), origin_(std::move(origin)) {}

  const Buffer& bytes() const { return bytes_; }

  // Null if the host has the bytes.
  const Origin* origin() const { return origin_.get(); }

  // Null unless the bytes lie in a file. Then only a pass may read them.
  MappedFile* file() const { return file_.get(); }

  // Null unless the bytes are spread over the shards. Then they are absent, and
  // a pass must run through a Fetcher.
  const ShardedTensor* sharded() const { return sharded_.get(); }

  // Whether one of those two holds, so that only the CPU can read them.
  bool outside_memory() const {
    return file_ != nullptr || sharded_ != nullptr;
  }

  // Fails then, with the remedy.
  absl::Status CheckWritable() const;

  // What they take of this server's memory.
  int64_t bytes_held() const;

  // Stands between a write and those who read the host's bytes.
  Gate& gate() { return gate_; }

  // Held by each resident with these bytes, and each frozen snapshot. A write
  // may change them in place only while its own resident holds the only one.
  std::shared_ptr<const void> Claim();

  // Null unless that is so. While the result lives, nobody can freeze them.
  std::shared_ptr<const void> TryToReserve();

  // These two are for a write that has reserved the bytes and locked the gate.
  // The first returns the generation that has ended.
  std::weak_ptr<Generation> Begin(const std::shared_ptr<Generation>& next);
  std::vector<std::shared_ptr<DeviceCopy>> copies();

 private:
  friend class Snapshot;

  // Uploads nothing: the first pass that needs the copy does.
  std::shared_ptr<DeviceCopy> CopyOn(Device& device);
  std::shared_ptr<const void> NewClaim() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Buffer bytes_;
  const std::unique_ptr<const Origin> origin_;
  std::shared_ptr<MappedFile> file_;
  std::shared_ptr<const ShardedTensor> sharded_;
  IndexBound index_bound_;
  Gate gate_;
  Mutex mutex_;
  std::vector<std::pair<const Device*, std::weak_ptr<DeviceCopy>>> copies_
      ABSL_GUARDED_BY(mutex_);
  std::weak_ptr<Generation> newest_ ABSL_GUARDED_BY(mutex_);
  int claims_ ABSL_GUARDED_BY(mutex_) = 0;
  bool reserved_ ABSL_GUARDED_BY(mutex_) = false;
};

// Whatever keeps the buffer, as a plan may, keeps it frozen.
inline Buffer Snapshot::bytes() const {
  return claim_ == nullptr ? storage_->bytes_
                           : storage_->bytes_.OwnedBy(claim_);
}

inline int64_t Snapshot::size() const { return storage_->bytes_.size(); }

inline IndexBound* Snapshot::index_bound() const {
  return &storage_->index_bound_;
}

}  // namespace gatherd

#endif  // GATHERD_SERVER_DEVICES_STORAGE_H_
