// gatherd._core: the C++ client for Python. Arrays cross as flat bytes; the
// package around this module knows NumPy and PyTorch. _core.pyi has the types.

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "base/status.h"
#include "client/cpp/client.h"
#include "client/cpp/progress.h"
#include "client/python/gil.h"
#include "nanobind/nanobind.h"
#include "nanobind/stl/optional.h"
#include "nanobind/stl/string.h"
#include "nanobind/stl/vector.h"

namespace gatherd {
namespace {

namespace nb = nanobind;

void RaiseIfError(const absl::Status& status) {
  // Interrupted() leaves the signal handler's exception behind.
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (status.ok()) return;
  const nb::bytes message(status.message().data(), status.message().size());
  nb::module_::import_("gatherd._errors")
      .attr("raise_status")(status.raw_code(), message, IsInvalidKey(status),
                            IsClosed(status), RequestIdOf(status));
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

bool Interrupted() {
  const GilHeld held;
  return PyErr_CheckSignals() != 0;
}

void InitOptions(ClientOptions* self, std::optional<double> timeout,
                 bool shared_memory, const nb::bytes& token,
                 std::optional<TlsOptions> tls, bool progress) {
  new (self) ClientOptions{.shared_memory = shared_memory,
                           .interrupted = Interrupted,
                           .token = {token.c_str(), token.size()},
                           .tls = std::move(tls),
                           .progress = progress ? TerminalProgress() : nullptr};
  if (timeout) self->timeout.emplace(*timeout);
}

// Letting go of `owner` makes a call, which must not hold up other threads.
std::shared_ptr<const void> ReleasedWithoutGil(
    std::shared_ptr<const void> owner) {
  return {nullptr, [owner = std::move(owner)](std::nullptr_t) mutable {
            const GilReleased released;
            owner.reset();
          }};
}

nb::tuple ToTuple(const Shape& shape) {
  auto extents = nb::steal<nb::tuple>(PyTuple_New(Rank(shape)));
  for (int axis = 0; axis < Rank(shape); ++axis) {
    PyTuple_SetItem(extents.ptr(), axis, PyLong_FromLongLong(shape[axis]));
  }
  return extents;
}

nb::tuple ToPython(const Tensor& tensor) {
  return nb::make_tuple(tensor.buffer, static_cast<int>(tensor.dtype()),
                        ToTuple(tensor.shape()));
}

// In the order of gatherd.Device's fields.
nb::tuple ToPython(const DeviceInfo& device) {
  return nb::make_tuple(device.name, device.health, device.last_fault,
                        device.restarts, device.memory_used,
                        device.memory_limit, device.bytes_uploaded,
                        device.bytes_downloaded, device.bytes_allocated);
}

nb::list ToList(const auto& values) {
  nb::list list;
  for (const auto& value : values) list.append(ToPython(value));
  return list;
}

// Gives _core.Bytes the buffer protocol.
int ExportBytes(PyObject* self, Py_buffer* view, int flags) {
  const Buffer& buffer = *nb::inst_ptr<Buffer>(self);
  return PyBuffer_FillInfo(view, self, buffer.data(), buffer.size(),
                           /*readonly=*/0, flags);
}

// gRPC may let go of the bytes on any thread, and after the call has returned.
struct BorrowedBytes : Py_buffer {
  explicit BorrowedBytes(nb::handle array) : Py_buffer() {
    if (PyObject_GetBuffer(array.ptr(), this, PyBUF_SIMPLE) != 0)
      throw nb::python_error();
  }
  ~BorrowedBytes() {
    if (Py_IsInitialized() == 0) return;
    const GilHeld held;
    PyBuffer_Release(this);
  }
};

Expr FromBytes(nb::handle array, int dtype, const nb::tuple& extents) {
  TensorType type{static_cast<DType>(dtype), {}};
  for (const nb::handle extent : extents)
    type.shape.push_back(nb::cast<int64_t>(extent));
  const auto owner = std::make_shared<BorrowedBytes>(array);
  const std::span bytes(static_cast<const std::byte*>(owner->buf), owner->len);
  return Tensor{std::move(type), Buffer::Borrow(bytes, owner)};
}

KeyItem ToKeyItem(nb::handle item) {
  if (nb::isinstance<Expr>(item)) return nb::cast<Expr>(item);
  if (item.is_none()) return NewAxis();
  if (nb::isinstance<nb::ellipsis>(item)) return Ellipsis();
  if (nb::isinstance<nb::bool_>(item)) return nb::cast<bool>(item);
  if (!nb::isinstance<nb::slice>(item)) return nb::cast<int64_t>(item);
  const auto bound = [&](const char* name) {
    return nb::cast<std::optional<int64_t>>(item.attr(name));
  };
  return Slice{bound("start"), bound("stop"), bound("step")};
}

void BindExpr(nb::module_& module) {
  const std::array<PyType_Slot, 2> slots{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(ExportBytes)}, {}}};
  const nb::class_<Buffer> bytes(module, "Bytes", nb::type_slots(slots.data()));

  nb::class_<OpOptions>(module, "OpOptions")
      .def("__init__", [](OpOptions* self, std::string device, bool torch,
                          std::string scope) {
        new (self) OpOptions{std::move(device),
                             torch ? Convention::kTorch : Convention::kNumpy,
                             std::move(scope)};
      });

  nb::class_<RemoteTensor>(module, "Handle")
      .def_ro("name", &RemoteTensor::name)
      .def_ro("device", &RemoteTensor::device)
      .def_ro("generation", &RemoteTensor::generation)
      .def_prop_ro("dtype",
                   [](const RemoteTensor& self) {
                     return static_cast<int>(self.type.dtype);
                   })
      .def_prop_ro("shape", [](const RemoteTensor& self) {
        return ToTuple(self.type.shape);
      });

  nb::class_<Expr>(module, "Expr")
      .def(nb::init<RemoteTensor>())
      .def_static("from_bytes", FromBytes)
      .def("index",
           [](const Expr& self, const nb::list& items, OpOptions options) {
             Key key;
             for (const nb::handle item : items) key.push_back(ToKeyItem(item));
             return self.Index(std::move(key), std::move(options));
           })
      .def("index_select", &Expr::IndexSelect)
      .def("tril", &Expr::Tril)
      .def("triu", &Expr::Triu);

  nb::class_<Store>(module, "Store")
      .def("__init__",
           [](Store* self, Expr value, std::string name, std::string device) {
             new (self)
                 Store{std::move(value), {std::move(name), std::move(device)}};
           });
}

void BindExplanation(nb::module_& module) {
  using Pass = Explanation::Pass;
  nb::class_<Pass>(module, "Pass")
      .def_ro("step", &Pass::step)
      .def_ro("op", &Pass::op)
      .def_prop_ro("shape",
                   [](const Pass& self) { return ToTuple(self.type.shape); })
      .def_ro("device", &Pass::device)
      .def_ro("reason", &Pass::reason)
      .def_ro("allocated", &Pass::allocated)
      .def_ro("kernel", &Pass::kernel)
      .def_ro("bytes_moved", &Pass::bytes_moved)
      .def_ro("index_bytes", &Pass::index_bytes);

  nb::class_<Explanation::Group>(module, "Group")
      .def_ro("scope", &Explanation::Group::scope)
      .def_ro("steps", &Explanation::Group::steps)
      .def_ro("passes", &Explanation::Group::passes);

  nb::class_<Explanation>(module, "Explanation")
      .def_ro("groups", &Explanation::groups)
      .def("__repr__", &Explanation::ToString);
}

nb::tuple Run(const Client& client, const std::vector<Expr>& exprs,
              const std::vector<Store>& stores) {
  Outputs outputs = Blocking([&] { return client.Run(exprs, stores); });
  for (RemoteTensor& handle : outputs.stored) {
    if (handle.name.empty())
      handle.ownership = ReleasedWithoutGil(std::move(handle.ownership));
  }
  return nb::make_tuple(ToList(outputs.results), std::move(outputs.stored));
}

void BindClient(nb::module_& module) {
  nb::class_<TlsOptions>(module, "TlsOptions")
      .def(nb::init<std::string, std::string, std::string, std::string>());

  nb::class_<ClientOptions>(module, "ClientOptions")
      .def("__init__", InitOptions, nb::arg().none(), nb::arg(), nb::arg(),
           nb::arg().none(), nb::arg());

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
      .def("run", Run)
      .def("explain",
           [](const Client& self, const std::vector<Expr>& exprs,
              const std::vector<Store>& stores) {
             return Blocking([&] { return self.Explain(exprs, stores); });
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
             return ToList(Blocking([&] { return self.Devices(); }));
           })
      .def_prop_ro("uses_shared_memory", &Client::uses_shared_memory)
      .def_prop_ro("address", &Client::address)
      .def("close", &Client::Close, nb::call_guard<GilReleased>());
}

// Maps each dtype's name to its number.
nb::dict DTypes() {
  nb::dict numbers;
  for (int number = 1; const std::optional<DType> dtype = DTypeNumbered(number);
       ++number) {
    numbers[std::string(NameOf(*dtype)).c_str()] = number;
  }
  return numbers;
}

}  // namespace
}  // namespace gatherd

NB_MODULE(_core, module) {
  // Daemon threads and tracebacks may hold objects at exit, which is no leak.
  nanobind::set_leak_warnings(false);
  // Debian builds Abseil with this debugging aid on, which slows each of gRPC's
  // locks.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  module.attr("DTYPES") = gatherd::DTypes();
  gatherd::BindExpr(module);
  gatherd::BindExplanation(module);
  gatherd::BindClient(module);
}
