#include "server/log/log.h"

#include <chrono>
#include <cstdlib>
#include <future>
#include <iostream>

#include "google/protobuf/stubs/common.h"
#include "nlohmann/json.hpp"
#include "spdlog/async.h"
#include "spdlog/sinks/stdout_sinks.h"
#include "spdlog/spdlog.h"

// From release 22 on, Protobuf logs through Abseil.
#if GOOGLE_PROTOBUF_VERSION >= 4022000
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink_registry.h"
#else
#include "google/protobuf/stubs/logging.h"
#endif

namespace gatherd {
namespace {

spdlog::level::level_enum ToSpdlog(LogLevel level) {
  return static_cast<spdlog::level::level_enum>(spdlog::level::debug +
                                                static_cast<int>(level));
}

void LogForLibrary(bool error, const std::string& text) {
  Log(error ? LogLevel::kError : LogLevel::kWarn, "a library reports",
      {{"text", text}});
}

// Any client can make Protobuf complain, as by sending text that is not UTF-8.
// Left to itself, it would write on the thread that serves the calls.
#if GOOGLE_PROTOBUF_VERSION >= 4022000
void RouteLibraryLines(bool to_us) {
  class Sink : public absl::LogSink {
    void Send(const absl::LogEntry& entry) override {
      LogForLibrary(entry.log_severity() >= absl::LogSeverity::kError,
                    std::string(entry.text_message()));
    }
  };
  static auto* const kSink = new Sink();
  if (!to_us) return absl::RemoveLogSink(kSink);
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(kSink);
}
#else
void RouteLibraryLines(bool to_us) {
  const auto send = [](google::protobuf::LogLevel level, const char* /*file*/,
                       int /*line*/, const std::string& text) {
    // The process ends before a queued line would be written.
    if (level == google::protobuf::LOGLEVEL_FATAL) std::cerr << text << '\n';
    LogForLibrary(level >= google::protobuf::LOGLEVEL_ERROR, text);
  };
  google::protobuf::SetLogHandler(to_us ? +send : nullptr);
}
#endif

}  // namespace

void StartLog(const std::string& level) {
  spdlog::set_default_logger(
      spdlog::create_async_nb<spdlog::sinks::stderr_sink_mt>("gatherd"));
  spdlog::set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l",%v)",
                      spdlog::pattern_time_type::utc);
  spdlog::set_level(spdlog::level::from_str(level));
  RouteLibraryLines(/*to_us=*/true);
}

void FinishLog(const std::string& last_words, int exit_code) {
  RouteLibraryLines(/*to_us=*/false);
  const std::future<void> flushed = std::async(std::launch::async, [&] {
    spdlog::shutdown();
    std::cerr << last_words;
  });
  // Nothing else ends a write to a pipe that nobody reads.
  if (flushed.wait_for(std::chrono::seconds(1)) == std::future_status::timeout)
    std::_Exit(exit_code);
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
