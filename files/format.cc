#include "files/format.h"

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace gatherd {
namespace {

struct Foreign {
  absl::string_view magic;
  absl::string_view description;
};

constexpr auto kForeign = std::to_array<Foreign>({
    {"PK\x03\x04",
     "a zip archive; unzip an .npz to get its .npy files, or save a PyTorch "
     "checkpoint with safetensors"},
    {"\x80", "a pickle, it seems; save it with numpy.save or safetensors"},
    {"version https://git-lfs", "a Git LFS pointer; run `git lfs pull`"},
    {"\x1f\x8b", "compressed with gzip; decompress it first"},
    {"\x89HDF", "an HDF5 file"},
    {"GGUF", "a GGUF file"},
});

// The format has no magic: a 64-bit size, never near 2^32, then a JSON object.
bool StartsSafetensors(std::string_view start) {
  constexpr std::string_view kFromByte4("\0\0\0\0{", 5);
  return start.size() > 4 && start.substr(4).starts_with(kFromByte4);
}

}  // namespace

absl::StatusOr<Format> FormatOf(const InputFile& file) {
  if (file.size() == 0) return absl::InvalidArgumentError("it is empty");
  GATHERD_ASSIGN_OR_RETURN(
      const std::string start,
      file.ReadHeader(0, std::min<int64_t>(file.size(), 32)));
  if (absl::StartsWith(start, kNpyMagic)) return Format::kNpy;
  if (StartsSafetensors(start)) return Format::kSafetensors;

  constexpr absl::string_view kNeither =
      "it is not a .npy or .safetensors file";
  if (start.size() <= 8) {
    return absl::InvalidArgumentError(absl::StrCat(
        kNeither, ", or is truncated: it has only ", start.size(), " bytes"));
  }
  for (const auto& [magic, description] : kForeign) {
    if (absl::StartsWith(start, magic)) {
      return absl::InvalidArgumentError(
          absl::StrCat(kNeither, ", but ", description));
    }
  }
  return absl::InvalidArgumentError(kNeither);
}

}  // namespace gatherd
