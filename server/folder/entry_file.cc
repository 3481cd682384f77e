#include "server/folder/entry_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/mutex.h"
#include "base/random_id.h"
#include "base/status.h"
#include "files/safetensors.h"
#include "kernels/plan/parallel.h"
#include "kernels/plan/sectors.h"

#define XXH_INLINE_ALL
#include "xxhash.h"

namespace gatherd::folder {
namespace {

constexpr size_t kIdDigits = 32;

uint64_t HashSector(const std::byte* bytes, int64_t sector) {
  const std::array<uint64_t, 2> placed{XXH3_64bits(bytes, kSectorBytes),
                                       static_cast<uint64_t>(sector)};
  return XXH3_64bits(placed.data(), sizeof placed);
}

// People should recognise it, and any file system must take it.
std::string NewFileName(const std::string& tensor) {
  constexpr size_t kLongestStem = 100;
  std::string stem = tensor.substr(0, kLongestStem);
  std::ranges::replace_if(
      stem, [](char c) { return !absl::ascii_isalnum(c); }, '_');
  return absl::StrCat(stem, ".", RandomId(), ".safetensors");
}

// The format lacks one dtype and one name. The entry has the true ones.
NamedType AsInFile(const Resident& resident) {
  NamedType named{resident.key.text, resident.type};
  if (named.name == "__metadata__") named.name = "tensor";
  if (named.type.dtype == DType::kComplex128) {
    named.type.dtype = DType::kFloat64;
    named.type.shape.push_back(2);
  }
  return named;
}

absl::Status ReadInParallel(const DiskFile& file, int64_t offset,
                            std::span<std::byte> bytes) {
  Mutex mutex;
  absl::Status status;
  ParallelFor({0, std::ssize(bytes)}, /*grain=*/4 << 20, [&](Range part) {
    const absl::Status read =
        file.Read(offset + part.begin, bytes.subspan(part.begin, part.size()));
    const MutexLock lock(mutex);
    status.Update(read);
  });
  return status;
}

}  // namespace

uint64_t Checksum(std::span<const std::byte> tensor) {
  const int64_t whole = std::ssize(tensor) / kSectorBytes;
  std::atomic<uint64_t> sum = 0;
  ParallelFor({0, whole}, /*grain=*/4096, [&](Range sectors) {
    uint64_t part = 0;
    for (int64_t sector = sectors.begin; sector < sectors.end; ++sector)
      part += HashSector(&tensor[sector * kSectorBytes], sector);
    sum += part;
  });
  if (std::ssize(tensor) == whole * kSectorBytes) return sum;
  std::array<std::byte, kSectorBytes> last;
  PackSectors(tensor, {&whole, 1}, last.data());
  return sum + HashSector(last.data(), whole);
}

uint64_t Checksum(const std::byte* packed, std::span<const int64_t> sectors) {
  uint64_t sum = 0;
  for (const int64_t sector : sectors)
    sum += HashSector(std::exchange(packed, packed + kSectorBytes), sector);
  return sum;
}

TensorType TypeOf(const Entry& entry) {
  return {static_cast<DType>(entry.dtype()),
          {entry.shape().begin(), entry.shape().end()}};
}

bool IsEntryFile(const Path& path) {
  const std::string id = path.stem().extension();
  return path.extension() == ".safetensors" && id.size() == 1 + kIdDigits &&
         std::ranges::all_of(id.substr(1), absl::ascii_isxdigit);
}

absl::StatusOr<Entry> CreateFile(const DiskFile& folder,
                                 const Resident& resident) {
  const NamedType named = AsInFile(resident);
  GATHERD_ASSIGN_OR_RETURN(
      const std::string header,
      SafetensorsPreamble({&named, 1}, resident.convention, kPageBytes));
  const Buffer data = resident.data.bytes();
  Entry entry;
  entry.set_name(resident.key.text);
  entry.set_file(NewFileName(resident.key.text));
  entry.set_dtype(static_cast<int>(resident.type.dtype));
  entry.mutable_shape()->Assign(resident.type.shape.begin(),
                                resident.type.shape.end());
  entry.set_device(resident.device->name());
  entry.set_from_torch(resident.convention == Convention::kTorch);
  entry.set_data_offset(std::ssize(header));
  entry.set_header_hash(XXH3_64bits(header.data(), header.size()));
  entry.set_checksum(Checksum(data.bytes()));

  GATHERD_ASSIGN_OR_RETURN(const DiskFile file,
                           DiskFile::Open(folder.path() / entry.file(),
                                          O_WRONLY | O_CREAT | O_EXCL));
  absl::Cleanup remove = [&] { unlink(file.path().c_str()); };
  GATHERD_RETURN_IF_ERROR(file.Write(0, std::as_bytes(std::span(header))));
  GATHERD_RETURN_IF_ERROR(file.Write(entry.data_offset(), data.bytes()));
  GATHERD_RETURN_IF_ERROR(file.Flush());
  GATHERD_RETURN_IF_ERROR(folder.FlushNames());
  std::move(remove).Cancel();
  return entry;
}

absl::StatusOr<Tensor> ReadFile(const Path& folder, const Entry& entry,
                                const MemoryPool& pool, Sharing sharing) {
  GATHERD_ASSIGN_OR_RETURN(const DiskFile file,
                           DiskFile::Open(folder / entry.file(), O_RDONLY));
  TensorType type = TypeOf(entry);
  GATHERD_ASSIGN_OR_RETURN(const int64_t size, file.Size());
  if (const int64_t expected = entry.data_offset() + type.byte_size();
      size != expected)
    return DamageError(
        file.path(),
        absl::StrCat("it has ", size, " bytes, but should have ", expected));
  std::vector<std::byte> header(entry.data_offset());
  GATHERD_RETURN_IF_ERROR(file.Read(0, header));
  if (XXH3_64bits(header.data(), header.size()) != entry.header_hash())
    return DamageError(file.path(), "its header fails its checksum");
  GATHERD_ASSIGN_OR_RETURN(Tensor tensor,
                           Tensor::Allocate(std::move(type), pool, sharing));
  GATHERD_RETURN_IF_ERROR(
      ReadInParallel(file, entry.data_offset(), tensor.buffer.bytes()));
  return tensor;
}

}  // namespace gatherd::folder
