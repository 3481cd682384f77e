#ifndef GATHERD_SERVER_DEVICES_WORKER_OPTIONS_H_
#define GATHERD_SERVER_DEVICES_WORKER_OPTIONS_H_

#include <chrono>
#include <cstdint>
#include <string>

namespace gatherd {

struct WorkerOptions {
  std::string program = {};
  int ordinal = 0;
  std::string uuid = {};
  int64_t memory_limit = 0;  // 0 leaves it to the back end.
  std::chrono::milliseconds watchdog{30'000};
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_DEVICES_WORKER_OPTIONS_H_
