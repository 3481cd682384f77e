#ifndef GATHERD_FILES_FORMAT_H_
#define GATHERD_FILES_FORMAT_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "files/input_file.h"

namespace gatherd {

inline constexpr absl::string_view kNpyMagic = "\x93NUMPY";

enum class Format : uint8_t { kNpy, kSafetensors };

// Tells the format by the first bytes. For a foreign file, the error says what
// it seems to be.
absl::StatusOr<Format> FormatOf(const InputFile& file);

}  // namespace gatherd

#endif  // GATHERD_FILES_FORMAT_H_
