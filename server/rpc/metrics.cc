#include "server/rpc/metrics.h"

#include <exception>
#include <functional>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "base/mutex.h"
#include "base/status.h"
#include "prometheus/counter.h"
#include "prometheus/exposer.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"
#include "server/log/log.h"

namespace gatherd {
namespace {

using prometheus::Counter;
using prometheus::Histogram;
using prometheus::Labels;
using prometheus::Registry;

Counter& CounterIn(Registry& registry, const char* name, const char* help,
                   const Labels& labels) {
  return prometheus::BuildCounter()
      .Name(name)
      .Help(help)
      .Register(registry)
      .Add(labels);
}

// Reads the engine's state at each scrape.
class EngineState final : public prometheus::Collectable {
 public:
  EngineState(const Engine& engine, const Arenas& arenas)
      : engine_(engine), arenas_(arenas) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    Registry registry;
    const auto gauge = [&](const char* name, const char* help, int64_t value,
                           const Labels& labels = {}) {
      prometheus::BuildGauge()
          .Name(name)
          .Help(help)
          .Register(registry)
          .Add(labels)
          .Set(value);
    };
    const Store::Totals resident = engine_.store.totals();
    gauge("gatherd_resident_tensors", "Tensors kept on the server.",
          resident.tensors);
    gauge("gatherd_resident_bytes", "Their size.", resident.bytes);
    gauge("gatherd_shared_memory_bytes", "Memory shared with clients.",
          arenas_.bytes_in_use());
    for (const auto& device : engine_.devices.all()) {
      const DeviceState state = device->state();
      const Labels labels = {{"device", device->name()}};
      gauge("gatherd_memory_used_bytes",
            "Memory that tensors and requests hold.", state.memory_used,
            labels);
      gauge("gatherd_memory_limit_bytes", "The most that they may hold.",
            state.memory_limit, labels);
      gauge("gatherd_device_ready", "Whether the device can run requests.",
            state.health == DeviceHealth::kReady ? 1 : 0, labels);
      CounterIn(registry, "gatherd_worker_restarts_total", "Workers lost.",
                labels)
          .Increment(state.restarts);
      CounterIn(registry, "gatherd_worker_commands_total",
                "Commands that requests have sent to workers.", labels)
          .Increment(state.commands);
    }
    return registry.Collect();
  }

 private:
  const Engine& engine_;
  const Arenas& arenas_;
};

class PrometheusMetrics final : public Metrics {
 public:
  PrometheusMetrics(const std::string& address, const Engine& engine,
                    const Arenas& arenas)
      : engine_state_(std::make_shared<EngineState>(engine, arenas)),
        exposer_({"listening_ports", address, "num_threads", "2",
                  "request_timeout_ms", "1000"}) {
    exposer_.RegisterCollectable(requests_);
    exposer_.RegisterCollectable(engine_state_);
    Log(LogLevel::kInfo, "serving metrics",
        {{"port", exposer_.GetListeningPorts().front()}});
  }

  void Count(const RequestRecord& request, absl::StatusCode code,
             std::chrono::duration<double> time) override {
    const Series series = SeriesOf({request.op, request.usage.device, code});
    series.requests->Increment();
    series.seconds->Observe(time.count());
    series.received->Increment(request.usage.bytes_received);
    series.returned->Increment(request.usage.bytes_returned);
  }

 private:
  using Key =
      std::tuple<absl::string_view, absl::string_view, absl::StatusCode>;
  struct Series {
    Counter* requests;
    Histogram* seconds;
    Counter* received;
    Counter* returned;
  };

  // Looking a series up by its labels would take longer than a small request.
  Series SeriesOf(const Key& key) {
    const MutexLock lock(mutex_);
    const auto [entry, fresh] = series_.try_emplace(key);
    if (fresh)
      entry->second =
          std::apply(std::bind_front(&PrometheusMetrics::NewSeries, this), key);
    return entry->second;
  }

  Series NewSeries(absl::string_view op, absl::string_view device,
                   absl::StatusCode code) {
    const Labels labels = {{"op", std::string(op)},
                           {"device", std::string(device)}};
    Labels with_status = labels;
    with_status["status"] = absl::StatusCodeToString(code);
    const Histogram::BucketBoundaries bounds = {
        1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30};
    return {&CounterIn(*requests_, "gatherd_requests_total",
                       "Requests answered.", with_status),
            &prometheus::BuildHistogram()
                 .Name("gatherd_request_duration_seconds")
                 .Help("From a request's first message to its last answer.")
                 .Register(*requests_)
                 .Add(labels, bounds),
            &CounterIn(*requests_, "gatherd_received_bytes_total",
                       "Tensor bytes of requests that succeeded.", labels),
            &CounterIn(*requests_, "gatherd_returned_bytes_total",
                       "Tensor bytes of their results.", labels)};
  }

  const std::shared_ptr<Registry> requests_ = std::make_shared<Registry>();
  const std::shared_ptr<EngineState> engine_state_;
  Mutex mutex_;
  absl::flat_hash_map<Key, Series> series_ ABSL_GUARDED_BY(mutex_);
  prometheus::Exposer exposer_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Metrics>> Metrics::Serve(
    const std::string& address, const Engine& engine, const Arenas& arenas) {
  try {
    return std::make_unique<PrometheusMetrics>(address, engine, arenas);
  } catch (const std::exception&) {
    return absl::UnavailableError(
        absl::StrCat("cannot serve metrics on ", Quote(address),
                     ": it is in use, or is not HOST:PORT"));
  }
}

}  // namespace gatherd
