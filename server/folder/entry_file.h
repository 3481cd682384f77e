// The .safetensors file of one of the data folder's tensors.

#ifndef GATHERD_SERVER_FOLDER_ENTRY_FILE_H_
#define GATHERD_SERVER_FOLDER_ENTRY_FILE_H_

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "folder.pb.h"
#include "kernels/tensor/tensor.h"
#include "server/folder/disk_file.h"
#include "server/store/store.h"

namespace gatherd::folder {

// The data starts on a page, and a checkpoint writes whole ones.
inline constexpr int64_t kPageBytes = 4096;

// A tensor's checksum is the sum of one hash for each sector, so that a write
// can update it from its own sectors. `packed` is as PackSectors gives them.
uint64_t Checksum(std::span<const std::byte> tensor);
uint64_t Checksum(const std::byte* packed, std::span<const int64_t> sectors);

TensorType TypeOf(const Entry& entry);

// Whether CreateFile could have chosen that name.
bool IsEntryFile(const Path& path);

// Writes and flushes a new file. Nothing may change the bytes meanwhile.
absl::StatusOr<Entry> CreateFile(const DiskFile& folder,
                                 const Resident& resident);

// Checks all but the data, which is right only once the journal has patched it.
absl::StatusOr<Tensor> ReadFile(const Path& folder, const Entry& entry,
                                const MemoryPool& pool, Sharing sharing);

}  // namespace gatherd::folder

#endif  // GATHERD_SERVER_FOLDER_ENTRY_FILE_H_
