#include "files/tensor_file.h"

#include <filesystem>
#include <ranges>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "files/format.h"
#include "files/npy.h"
#include "files/safetensors.h"

namespace gatherd {
namespace {

absl::StatusOr<std::vector<FileEntry>> ReadEntries(const std::string& path,
                                                   const InputFile& file) {
  GATHERD_ASSIGN_OR_RETURN(const Format format, FormatOf(file));
  if (format == Format::kSafetensors) return ReadSafetensorsEntries(file);
  GATHERD_ASSIGN_OR_RETURN(
      FileEntry entry, ReadNpyEntry(file, std::filesystem::path(path).stem()));
  return std::vector{std::move(entry)};
}

absl::Status InEntry(const std::string& path, const FileEntry& entry,
                     const absl::Status& status) {
  return WithContext(absl::StrCat(path, ": tensor ", Quote(entry.name)),
                     status);
}

}  // namespace

absl::StatusOr<TensorFile> TensorFile::Open(const std::string& path) {
  absl::StatusOr<InputFile> input = InputFile::Open(path);
  if (!input.ok()) return WithContext(path, input.status());
  absl::StatusOr<std::vector<FileEntry>> entries = ReadEntries(path, *input);
  if (!entries.ok()) return WithContext(path, entries.status());
  return TensorFile(path, *std::move(input), *std::move(entries));
}

absl::StatusOr<std::vector<NamedTensor>> TensorFile::Read(
    std::span<const FileEntry> entries,
    const TensorAllocator& allocator) const {
  for (const FileEntry& entry : entries)
    GATHERD_RETURN_IF_ERROR(CheckSupported(path_, entry));
  // All are allocated first, so that a file past the budget is refused at once.
  std::vector<NamedTensor> tensors;
  for (const FileEntry& entry : entries) {
    absl::StatusOr<Tensor> tensor = allocator.Allocate(entry.chosen_type());
    if (!tensor.ok()) return InEntry(path_, entry, tensor.status());
    tensors.push_back({entry.name, *std::move(tensor), entry.convention});
  }
  for (const auto& [entry, named] : std::views::zip(entries, tensors)) {
    const absl::Status status =
        ReadElements(input_, entry, named.tensor, allocator.pool());
    if (!status.ok()) return WithContext(path_, status);
  }
  if (const absl::Status status = input_.CheckUnchanged(); !status.ok())
    return WithContext(path_, status);
  return tensors;
}

bool HasTensorSuffix(absl::string_view path) {
  return absl::EndsWith(path, ".npy") || absl::EndsWith(path, ".safetensors");
}

absl::Status CheckSupported(const std::string& path, const FileEntry& entry) {
  if (entry.unsupported.empty()) return absl::OkStatus();
  return InEntry(path, entry, absl::InvalidArgumentError(entry.unsupported));
}

bool FileMatches(const std::string& path, const Fingerprint& fingerprint) {
  const absl::StatusOr<InputFile> file = InputFile::Open(path);
  return file.ok() && file->Matches(fingerprint).value_or(false);
}

absl::StatusOr<NamedTensor> ReadSoleTensor(const std::string& path,
                                           const TensorAllocator& allocator) {
  GATHERD_ASSIGN_OR_RETURN(const TensorFile file, TensorFile::Open(path));
  if (file.entries().size() != 1) {
    return absl::InvalidArgumentError(
        absl::StrCat(path, ": it holds ", file.entries().size(),
                     " tensors, but must hold exactly one"));
  }
  GATHERD_ASSIGN_OR_RETURN(std::vector<NamedTensor> tensors,
                           file.Read(file.entries(), allocator));
  return std::move(tensors.front());
}

}  // namespace gatherd
