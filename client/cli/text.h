// Formatting that the terminal and the HTML report share.

#ifndef GATHERD_CLIENT_CLI_TEXT_H_
#define GATHERD_CLIENT_CLI_TEXT_H_

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "kernels/tensor/tensor.h"

namespace gatherd::cli {

// Escapes, as \xNN, all that a terminal would act on or could not show.
std::string Printable(absl::string_view text);

// The columns that printable text takes on a terminal.
int DisplayWidth(absl::string_view text);

// "1,234".
std::string FormatCount(int64_t count);

// Three significant digits or all whole ones: "0.0123", "45.6", "78,901".
std::string FormatNumber(double number);

// "12 B", "1.50 MiB".
std::string FormatBytes(double bytes);

// "float32 (2, 3)".
std::string FormatType(const TensorType& type);

// The message, then the code and the request id in parentheses.
std::string FormatError(const absl::Status& status);

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_TEXT_H_
