// The JSON object at the start of a .safetensors file.

#ifndef GATHERD_FILES_SAFETENSORS_HEADER_H_
#define GATHERD_FILES_SAFETENSORS_HEADER_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "files/file_entry.h"

namespace gatherd {

struct SafetensorsHeader {
  // In the order of their bytes, which count from the header's end. Their names
  // differ, each has the size that its type takes, and they cover the data with
  // no gap or overlap.
  std::vector<FileEntry> entries;
  bool from_torch = false;  // As Hugging Face's libraries note in the metadata.
};

absl::StatusOr<SafetensorsHeader> ParseSafetensorsHeader(
    absl::string_view text);

// Fails for an entry that the format cannot hold.
absl::StatusOr<std::string> FormatSafetensorsHeader(
    const SafetensorsHeader& header);

}  // namespace gatherd

#endif  // GATHERD_FILES_SAFETENSORS_HEADER_H_
