// gatherd._core: the C++ client for Python. Arrays cross as flat bytes; the
// package around this module knows NumPy and PyTorch. _core.pyi has the types.

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/synchronization/mutex.h"
#include "base/status.h"
#include "client/cpp/client.h"
#include "client/cpp/progress.h"
#include "client/python/bindings.h"
#include "client/python/gil.h"

namespace gatherd {
namespace {

void RaiseIfError(const absl::Status& status) {
  // Interrupted() leaves the signal handler's exception behind.
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (status.ok()) return;
  const nb::bytes message(status.message().data(), status.message().size());
  nb::module_::import_("gatherd._errors")
      .attr("raise_status")(status.raw_code(), message, ReasonOf(status),
                            RequestIdOf(status));
}

template <typename T>
T RaiseIfError(absl::StatusOr<T> result) {
  RaiseIfError(result.status());
  return *std::move(result);
}

// Makes a call without the GIL, and unwraps its status.
template <typename Call>
auto Blocking(const Call& call) {
  return RaiseIfError([&] {
    const GilReleased released;
    return call();
  }());
}

// Lets one thread end the calls that another makes inside Run.
class Cancellation {
 public:
  static bool Requested() { return current != nullptr && current->cancelled_; }

  nb::object Run(const nb::callable& function) const {
    current = this;
    const absl::Cleanup leave = [] { current = nullptr; };
    return function();
  }

  void Cancel() { cancelled_ = true; }

 private:
  static inline thread_local const Cancellation* current = nullptr;

  std::atomic<bool> cancelled_ = false;
};

bool Interrupted() {
  if (Cancellation::Requested()) return true;
  const GilHeld held;
  return PyErr_CheckSignals() != 0;
}

void InitOptions(ClientOptions* self, std::optional<double> timeout,
                 bool shared_memory, const nb::bytes& token,
                 std::optional<TlsOptions> tls, bool progress,
                 std::optional<double> wait) {
  // Here, the GIL keeps other threads away from the environment.
  Client::EnableFork();
  new (self) ClientOptions{.shared_memory = shared_memory,
                           .interrupted = Interrupted,
                           .token = {token.c_str(), token.size()},
                           .tls = std::move(tls),
                           .progress = progress ? TerminalProgress() : nullptr};
  if (timeout) self->timeout.emplace(*timeout);
  if (wait) self->wait.emplace(*wait);
}

// Letting go of `owner` makes a call, which must not hold up other threads.
std::shared_ptr<const void> ReleasedWithoutGil(
    std::shared_ptr<const void> owner) {
  return {nullptr, [owner = std::move(owner)](std::nullptr_t) mutable {
            const GilReleased released;
            owner.reset();
          }};
}

nb::tuple ToPython(const Tensor& tensor) {
  return nb::make_tuple(tensor.buffer, static_cast<int>(tensor.dtype()),
                        ToTuple(tensor.shape()));
}

// In the order of gatherd.Device's fields.
nb::tuple ToPython(const DeviceInfo& device) {
  return nb::make_tuple(
      device.name, device.health, device.last_fault, device.restarts,
      device.memory_used, device.memory_limit, device.bytes_uploaded,
      device.bytes_downloaded, device.bytes_allocated, device.uuid);
}

nb::list ToList(const auto& values) {
  nb::list list;
  for (const auto& value : values) list.append(ToPython(value));
  return list;
}

nb::tuple Run(const Client& client, const std::vector<Expr>& exprs,
              const std::vector<Store>& stores, std::optional<ToGpu> to) {
  Outputs outputs = Blocking([&] { return client.Run(exprs, stores, to); });
  for (RemoteTensor& handle : outputs.stored) {
    if (handle.name.empty())
      handle.ownership = ReleasedWithoutGil(std::move(handle.ownership));
  }
  nb::list results = ToList(outputs.results);
  for (GpuTensor& result : outputs.gpu_results)
    results.append(std::move(result));
  return nb::make_tuple(results, std::move(outputs.stored));
}

void BindReason(nb::module_& module) {
  nb::enum_<Reason>(module, "Reason")
      .value("NONE", Reason::kNone)
      .value("INVALID_KEY", Reason::kInvalidKey)
      .value("LEASE_ENDED", Reason::kLeaseEnded)
      .value("SHARED_MEMORY_GONE", Reason::kSharedMemoryGone)
      .value("REPLICA", Reason::kReplica)
      .value("OUT_OF_MEMORY", Reason::kOutOfMemory)
      .value("PAST_LIMIT", Reason::kPastLimit)
      .value("SHUTTING_DOWN", Reason::kShuttingDown)
      .value("DEVICE_UNAVAILABLE", Reason::kDeviceUnavailable)
      .value("DEVICE_FAULT", Reason::kDeviceFault)
      .value("NO_SUCH_TENSOR", Reason::kNoSuchTensor)
      .value("NO_SUCH_DEVICE", Reason::kNoSuchDevice)
      .value("READ_ONLY_TOKEN", Reason::kReadOnlyToken)
      .value("GPU_BLOCK_REFUSED", Reason::kGpuBlockRefused)
      .value("CLOSED", Reason::kClosed)
      .value("NO_ANSWER", Reason::kNoAnswer)
      .value("TLS_HANDSHAKE", Reason::kTlsHandshake);
}

void BindClient(nb::module_& module) {
  module.def("check_gpu",
             [](int gpu) { Blocking([&] { return CheckGpu(gpu); }); });

  nb::class_<Cancellation>(module, "Cancellation")
      .def(nb::init<>())
      .def("run", &Cancellation::Run)
      .def("cancel", &Cancellation::Cancel);

  nb::class_<TlsOptions>(module, "TlsOptions")
      .def(nb::init<std::string, std::string, std::string, std::string>());

  nb::class_<ClientOptions>(module, "ClientOptions")
      .def("__init__", InitOptions, nb::arg().none(), nb::arg(), nb::arg(),
           nb::arg().none(), nb::arg(), nb::arg().none());

  nb::class_<Client>(module, "Client")
      .def_static(
          "connect",
          [](const std::string& address, const ClientOptions& options) {
            return Blocking([&] { return Client::Connect(address, options); });
          })
      .def_static("start_private",
                  [](const std::string& program, const ClientOptions& options) {
                    return Blocking(
                        [&] { return Client::StartPrivate(program, options); });
                  })
      .def("with_timeout",
           [](const Client& self, double seconds) {
             return self.With(
                 {.timeout = std::chrono::duration<double>(seconds)});
           })
      .def("run", Run, nb::arg(), nb::arg(), nb::arg().none())
      .def(
          "explain",
          [](const Client& self, const std::vector<Expr>& exprs,
             const std::vector<Store>& stores, std::optional<ToGpu> to) {
            return Blocking([&] { return self.Explain(exprs, stores, to); });
          },
          nb::arg(), nb::arg(), nb::arg().none())
      .def("open",
           [](const Client& self, const std::string& name) {
             return Blocking([&] { return self.Open(name); });
           })
      .def("tensors",
           [](const Client& self) {
             return Blocking([&] { return self.Tensors(); });
           })
      .def("drop",
           [](const Client& self, const std::string& name) {
             Blocking([&] { return self.Drop(name); });
           })
      .def("drop",
           [](const Client& self, const RemoteTensor& handle) {
             Blocking([&] { return self.Drop(handle); });
           })
      .def("devices",
           [](const Client& self) {
             return ToList(Blocking([&] { return self.Devices(); }));
           })
      .def_prop_ro("uses_replicas", &Client::uses_replicas)
      .def_prop_ro("uses_shared_memory", &Client::uses_shared_memory)
      .def_prop_ro("address", &Client::address)
      .def("close", &Client::Close, nb::call_guard<GilReleased>());
}

}  // namespace
}  // namespace gatherd

NB_MODULE(_core, module) {
  // Daemon threads and tracebacks may hold objects at exit, which is no leak.
  nanobind::set_leak_warnings(false);
  // Debian builds Abseil with this debugging aid on, which slows each of gRPC's
  // locks.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  gatherd::BindValues(module);
  gatherd::BindGpuValues(module);
  gatherd::BindReason(module);
  gatherd::BindClient(module);
}
