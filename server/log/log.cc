#include "server/log/log.h"

#include <chrono>
#include <cstdlib>
#include <future>

#include "nlohmann/json.hpp"
#include "spdlog/async.h"
#include "spdlog/sinks/stdout_sinks.h"
#include "spdlog/spdlog.h"

namespace gatherd {
namespace {

spdlog::level::level_enum ToSpdlog(LogLevel level) {
  return static_cast<spdlog::level::level_enum>(spdlog::level::debug +
                                                static_cast<int>(level));
}

}  // namespace

LogSink::LogSink(const std::string& level) {
  spdlog::set_default_logger(
      spdlog::create_async_nb<spdlog::sinks::stderr_sink_mt>("gatherd"));
  spdlog::set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v)",
                      spdlog::pattern_time_type::utc);
  spdlog::set_level(spdlog::level::from_str(level));
}

LogSink::~LogSink() {
  const std::future<void> flushed =
      std::async(std::launch::async, spdlog::shutdown);
  // Nothing else ends a write to a pipe that nobody reads.
  if (flushed.wait_for(std::chrono::seconds(1)) == std::future_status::timeout)
    std::_Exit(EXIT_SUCCESS);
}

bool ShouldLog(LogLevel level) { return spdlog::should_log(ToSpdlog(level)); }

void Log(LogLevel level, absl::string_view message,
         std::initializer_list<LogField> fields) {
  if (!ShouldLog(level)) return;
  nlohmann::ordered_json line = {{"message", std::string(message)}};
  for (const LogField& field : fields) {
    std::visit([&](const auto& value) { line[field.first] = value; },
               field.second);
  }
  const std::string text = line.dump(-1, ' ', /*ensure_ascii=*/true,
                                     nlohmann::json::error_handler_t::replace);
  // The pattern supplies the opening brace.
  spdlog::log(ToSpdlog(level), "{}", text.substr(1));
}

}  // namespace gatherd
