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

// Until it is destroyed, lines of at least `level` go to standard error. They
// pass through a queue that drops the oldest, so a slow reader stalls no call.
// Destroy it last: if the reader takes no more lines, that ends the process.
class LogSink {
 public:
  // `level` is "debug", "info", "warn" or "error".
  explicit LogSink(const std::string& level);
  LogSink(const LogSink&) = delete;
  LogSink& operator=(const LogSink&) = delete;
  ~LogSink();
};

bool ShouldLog(LogLevel level);

// Writes one line of JSON. Any text is safe in `message` and in the values.
void Log(LogLevel level, absl::string_view message,
         std::initializer_list<LogField> fields = {});

}  // namespace gatherd

#endif  // GATHERD_SERVER_LOG_LOG_H_
