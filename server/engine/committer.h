#ifndef GATHERD_SERVER_ENGINE_COMMITTER_H_
#define GATHERD_SERVER_ENGINE_COMMITTER_H_

#include <cstdint>
#include <deque>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/mutex.h"
#include "base/task.h"
#include "server/async/requester.h"
#include "server/async/thread_pool.h"
#include "server/devices/before_images.h"
#include "server/devices/device_set.h"
#include "server/engine/change.h"

namespace gatherd {

namespace folder {
class DataFolder;
}  // namespace folder

struct Receipt : Store::Committed {
  bool repeated = false;  // If so, its id had committed, and nothing was done.
};

// The server's one writer. Changes take turns, and each is on the disk, if
// there is a data folder, before anybody sees it. Writes that wait together
// commit together. Thread-safe.
class Committer {
 public:
  Committer(Store& store, MemoryPool pool, ThreadPool& threads);
  ~Committer();

  // Comes before any commit. Stores the folder's tensors.
  absl::Status OpenFolder(const std::string& path, const DeviceSet& devices);

  // Brings the folder's .safetensors files up to date. Comes after all commits.
  absl::Status CloseFolder();

  bool has_folder() const { return folder_ != nullptr; }

  // gatherd.v1.DescribeServerResponse describes it.
  uint64_t history() const { return history_; }

  // Whether the writes of that id have committed. Fails if that cannot be
  // known.
  absl::StatusOr<bool> HasApplied(const WriteId& id);

  // Does all of the change, or nothing. A stop ends only its wait for a turn.
  Task<absl::StatusOr<Receipt>> Commit(Change change,
                                       const Requester& requester);

 private:
  struct Pending;
  class Batch;

  // Ends at the front of the queue, or once another has committed it.
  Task<absl::Status> AwaitTurn(Pending& pending, const std::stop_token& stop);
  void TakeCompany(std::vector<Pending*>& members);
  void EndTurn();

  Store& store_;
  const MemoryPool pool_;
  ThreadPool& threads_;
  uint64_t history_;

  WriteIds ids_;

  // These are for whoever has the turn.
  BeforeImages before_images_{pool_};

  std::unique_ptr<folder::DataFolder> folder_;

  Mutex mutex_;
  bool turn_taken_ ABSL_GUARDED_BY(mutex_) = false;
  std::deque<Pending*> queue_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_COMMITTER_H_
