#ifndef GATHERD_SERVER_RPC_METRICS_H_
#define GATHERD_SERVER_RPC_METRICS_H_

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "server/engine/engine.h"
#include "server/engine/job.h"
#include "server/shared_memory/arenas.h"

namespace gatherd {

// What is counted of a request. The text is the server's own, never a client's,
// and outlives the metrics.
struct RequestRecord {
  absl::string_view op;
  Usage usage = {};
};

// Serves Prometheus metrics over HTTP until it is destroyed. Thread-safe.
class Metrics {
 public:
  // `address` is "host:port". `engine` and `arenas` must outlive the metrics.
  static absl::StatusOr<std::unique_ptr<Metrics>> Serve(
      const std::string& address, const Engine& engine, const Arenas& arenas);

  virtual ~Metrics() = default;

  virtual void Count(const RequestRecord& request, absl::StatusCode code,
                     std::chrono::duration<double> time) = 0;
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_METRICS_H_
