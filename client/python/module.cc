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
#include "client/python/results.h"

namespace gatherd {
namespace {

// Makes a call without the GIL, and gives its result or raises.
template <typename Call>
nb::object Blocking(const Call& call) {
  return ResultToPython([&] {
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
  // An asynchronous call is checked on one of our threads, which no signal is
  // for.
  if (PyGILState_GetThisThreadState() == nullptr) return false;
  const GilHeld held;
  return PyErr_CheckSignals() != 0;
}

void InitOptions(ClientOptions* self, std::optional<double> timeout,
                 bool shared_memory, const nb::bytes& token,
                 std::optional<TlsOptions> tls, bool progress,
                 std::optional<double> wait, std::string relay_program) {
  new (self) ClientOptions{.shared_memory = shared_memory,
                           .interrupted = Interrupted,
                           .token = {token.c_str(), token.size()},
                           .tls = std::move(tls),
                           .progress = progress ? TerminalProgress() : nullptr,
                           .relay_program = std::move(relay_program)};
  if (timeout) self->timeout.emplace(*timeout);
  if (wait) self->wait.emplace(*wait);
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
      .value("GENERATION_LOST", Reason::kGenerationLost)
      .value("WRITES_LOST", Reason::kWritesLost)
      .value("RESTARTED", Reason::kRestarted)
      .value("ALREADY_APPLIED", Reason::kAlreadyApplied)
      .value("DISK_FULL", Reason::kDiskFull)
      .value("SHARD_UNAVAILABLE", Reason::kShardUnavailable)
      .value("SHARDS_DISAGREE", Reason::kShardsDisagree)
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
           nb::arg().none(), nb::arg(), nb::arg().none(), nb::arg());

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
      .def("run",
           [](const Client& self, const Transaction& transaction) {
             return Blocking([&] { return self.Transact(transaction); });
           })
      .def(
          "fetch",
          [](const Client& self, const Expr& expr, std::optional<ToGpu> to) {
            return Blocking(
                [&] { return AsOne(self.Run({&expr, 1}, {}, to)); });
          },
          nb::arg(), nb::arg().none())
      .def("explain",
           [](const Client& self, const Transaction& asked) {
             return Blocking([&] {
               return self.Explain(asked.exprs, asked.stores, asked.to);
             });
           })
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
             return Blocking([&] { return self.Devices(); });
           })
      .def_prop_ro("uses_replicas", &Client::uses_replicas)
      .def_prop_ro("uses_shared_memory", &Client::uses_shared_memory)
      .def_prop_ro("address", &Client::address)
      .def("close", &Client::Close, nb::call_guard<GilReleased>());

  nb::class_<RowLookup>(module, "RowLookup")
      .def("__init__",
           [](RowLookup* self, const Client& client, const RemoteTensor& table,
              const OpOptions& options) {
             new (self) RowLookup(client, table, Op::kIndex, options);
           })
      .def("run", [](const RowLookup& self, nb::handle array, int dtype) {
        const std::optional<Tensor> ids = ToTensor(array, dtype);
        return ids ? Blocking([&] { return self.Run(*ids); }) : nb::none();
      });

  nb::class_<RowWriter>(module, "RowWriter")
      .def(nb::init<Client, RemoteTensor, OpOptions>())
      .def("assign", [](const RowWriter& self, nb::handle id_array,
                        int id_dtype, nb::handle row_array, int row_dtype) {
        const std::optional<Tensor> ids = ToTensor(id_array, id_dtype);
        const std::optional<Tensor> rows = ToTensor(row_array, row_dtype);
        if (!ids || !rows) return false;
        Blocking([&] { return self.Assign(*ids, *rows); });
        return true;
      });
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
  gatherd::BindMailbox(module);
}
