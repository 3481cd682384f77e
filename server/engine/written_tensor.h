#ifndef GATHERD_SERVER_ENGINE_WRITTEN_TENSOR_H_
#define GATHERD_SERVER_ENGINE_WRITTEN_TENSOR_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/plan/scatter.h"
#include "server/devices/before_images.h"
#include "server/folder/data_folder.h"
#include "server/store/store.h"

namespace gatherd {

// One tensor's part in a commit. Its methods come in this order, and only the
// last changes anything.
class WrittenTensor {
 public:
  explicit WrittenTensor(Resident resident) : resident_(std::move(resident)) {}

  // It must outlive this.
  void Add(const Scatter& scatter) { scatters_.push_back(&scatter); }

  // Fails if another tensor shares the bytes, or a request uses them as an
  // index. It must then take a copy.
  bool TryToReserve();
  absl::Status TakeCopy(const MemoryPool& pool);

  // Works out what the sectors will be, for a journal.
  absl::StatusOr<folder::FinishedSectors> Finish(const MemoryPool& pool);

  const Resident& resident() const { return resident_; }
  Gate& gate() const { return resident_.data.storage()->gate(); }

  // The next generation. It may be in the store only while the gate is locked,
  // until Apply has returned.
  Resident Next(uint64_t history);
  void Apply(BeforeImages& before_images);

 private:
  std::span<const int64_t> sectors();

  Resident resident_;
  std::vector<const Scatter*> scatters_;
  std::shared_ptr<const void> reservation_;
  std::optional<std::vector<int64_t>> sectors_;  // Only found on demand.
  std::optional<Buffer> finished_;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_ENGINE_WRITTEN_TENSOR_H_
