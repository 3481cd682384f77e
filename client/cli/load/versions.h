#ifndef GATHERD_CLIENT_CLI_LOAD_VERSIONS_H_
#define GATHERD_CLIENT_CLI_LOAD_VERSIONS_H_

#include <atomic>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/status.h"
#include "base/mutex.h"
#include "kernels/tensor/tensor.h"

namespace gatherd::cli {

// What each row of a generated table may hold while it is written to. A write
// gives a row its next version, and the bits of each element tell both its
// position and that version. Thread-safe.
class RowVersions {
 public:
  // Fills `elements`, which start at `position` in the table. The table starts
  // out with version 0.
  static void Fill(int64_t position, uint32_t version,
                   std::span<uint32_t> elements);

  explicit RowVersions(const TensorType& table);

  // Returns the rows to write at `ids`. A write that fails is never ended,
  // since it may yet be applied.
  std::vector<uint32_t> BeginWrite(std::span<const int64_t> ids);
  void EndWrite(std::span<const int64_t> ids);

  // The oldest versions that a read may see if it starts from now on.
  std::vector<uint32_t> Oldest(std::span<const int64_t> ids) const;

  // Whether each row of `result` is a whole version of its row in `ids`, from
  // its `oldest` on.
  absl::Status Check(const Tensor& result, std::span<const int64_t> ids,
                     std::span<const uint32_t> oldest) const;

 private:
  // Writes that overlap in time form a burst, and may apply in any order. Once
  // one of them has ended, no version from before the burst may be seen.
  struct Row {
    std::atomic<uint32_t> oldest = 0;
    std::atomic<uint32_t> newest = 0;
    uint32_t first_of_burst = 0;
    uint32_t writes_under_way = 0;
  };

  const int64_t row_size_;  // In elements.
  Mutex mutex_;             // Held to change a row.
  std::vector<Row> rows_;
};

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_LOAD_VERSIONS_H_
