#ifndef GATHERD_SERVER_LOG_LOG_H_
#define GATHERD_SERVER_LOG_LOG_H_

#include <cstdint>
#include <initializer_list>
#include <string>
#include <utility>
#include <variant>

#include "absl/strings/string_view.h"

namespace gatherd {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarn, kError };

using LogField = std::pair<const char*, std::variant<std::string, int64_t>>;

// Sends lines of at least `level`, Protobuf's too, to standard error. They pass
// through a queue that drops the oldest, so a slow reader stalls no call.
// `level` is "debug", "info", "warn" or "error".
void StartLog(const std::string& level);

// Writes the lines that wait, and then `last_words` as they are. If the reader
// takes no more, this ends the process with `exit_code`.
void FinishLog(const std::string& last_words, int exit_code);

bool ShouldLog(LogLevel level);

// Writes one line of JSON. Any text is safe in `message` and in the values.
void Log(LogLevel level, absl::string_view message,
         std::initializer_list<LogField> fields = {});

}  // namespace gatherd

#endif  // GATHERD_SERVER_LOG_LOG_H_
