#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "client/cpp/client.h"
#include "client/python/bindings.h"
#include "client/python/gil.h"

namespace gatherd {
namespace {

// Gives _core.Bytes the buffer protocol.
int ExportBytes(PyObject* self, Py_buffer* view, int flags) {
  const Buffer& buffer = *nb::inst_ptr<Buffer>(self);
  return PyBuffer_FillInfo(view, self, buffer.data(), buffer.size(),
                           /*readonly=*/0, flags);
}

struct BorrowedBytes : Py_buffer {
  BorrowedBytes(nb::handle array, int flags) : Py_buffer() {
    if (PyObject_GetBuffer(array.ptr(), this, flags) != 0)
      throw nb::python_error();
  }
  ~BorrowedBytes() {
    if (Py_IsInitialized() == 0) return;
    if (PyGILState_Check() != 0) {
      PyBuffer_Release(this);
      return;
    }
    // After a cancelled call, gRPC is the last to let go. It must not wait for
    // the GIL, since a thread that forks holds that and waits for gRPC.
    std::thread([view = static_cast<Py_buffer>(*this)]() mutable {
      if (Py_IsInitialized() == 0) return;
      const GilHeld held;
      PyBuffer_Release(&view);
    }).detach();
  }
};

Expr FromBytes(nb::handle array, int dtype, const nb::tuple& extents) {
  const auto owner = std::make_shared<BorrowedBytes>(array, PyBUF_SIMPLE);
  const std::span bytes(static_cast<const std::byte*>(owner->buf), owner->len);
  return Tensor{ToType(dtype, extents), Buffer::Borrow(bytes, owner)};
}

// For a small tensor, whose owner may then resize or free it.
Expr CopiedFrom(uintptr_t address, int dtype, const nb::tuple& extents) {
  TensorType type = ToType(dtype, extents);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): PyTorch gives no other kind.
  const auto* const first = reinterpret_cast<const std::byte*>(address);
  const auto copy =
      std::make_shared<std::vector<std::byte>>(first, first + type.byte_size());
  return Tensor{std::move(type), Buffer::Borrow(*copy, copy)};
}

std::optional<Expr> FromArray(nb::handle array, int dtype) {
  return ToTensor(array, dtype);
}

Expr FromStrided(nb::handle array, int dtype, bool big_endian) {
  const auto view = std::make_shared<BorrowedBytes>(array, PyBUF_STRIDES);
  const auto per_axis = [&](const Py_ssize_t* values) {
    return Dims(values, values + view->ndim);
  };
  return StridedTensor{{static_cast<DType>(dtype), per_axis(view->shape)},
                       static_cast<const std::byte*>(view->buf),
                       per_axis(view->strides),
                       big_endian,
                       view};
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

void BindHandle(nb::module_& module) {
  nb::class_<RemoteTensor>(module, "Handle")
      .def_ro("name", &RemoteTensor::name)
      .def_ro("device", &RemoteTensor::device)
      .def_ro("generation", &RemoteTensor::generation)
      .def_ro("convention", &RemoteTensor::convention)
      .def_prop_ro("dtype",
                   [](const RemoteTensor& self) {
                     return static_cast<int>(self.type.dtype);
                   })
      .def_prop_ro(
          "shape",
          [](const RemoteTensor& self) { return ToTuple(self.type.shape); })
      .def(
          "__init__",
          [](RemoteTensor* self, std::string address, std::string name,
             std::string id, int dtype, const nb::tuple& shape,
             std::string device, uint64_t generation, uint64_t written_in) {
            new (self) RemoteTensor{std::move(address),   std::move(name),
                                    std::move(id),        ToType(dtype, shape),
                                    std::move(device),    generation,
                                    /*ownership=*/nullptr};
            self->written_in =
                std::make_shared<std::atomic<uint64_t>>(written_in);
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
          nb::arg(),
          nb::arg("written_in") = 0)  // Users' older pickles lack it.

      .def("__reduce__", [](const RemoteTensor& self) {
        return nb::make_tuple(
            nb::type<RemoteTensor>(),
            nb::make_tuple(self.address, self.name, self.id,
                           static_cast<int>(self.type.dtype),
                           ToTuple(self.type.shape), self.device,
                           self.generation, self.written_in->load()));
      });
}

void BindExpr(nb::module_& module) {
  const std::array<PyType_Slot, 2> slots{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(ExportBytes)}, {}}};
  const nb::class_<Buffer> bytes(module, "Bytes", nb::type_slots(slots.data()));

  nb::class_<OpOptions>(module, "OpOptions")
      .def("__init__", [](OpOptions* self, std::string device,
                          Convention convention, std::string scope) {
        new (self) OpOptions{std::move(device), convention, std::move(scope)};
      });

  nb::class_<Expr>(module, "Expr")
      .def(nb::init<RemoteTensor>())
      .def_static("from_bytes", FromBytes)
      .def_static("copied_from", CopiedFrom)
      .def_static("from_array", FromArray)
      .def_static("from_strided", FromStrided)
      .def_prop_ro(
          "dtype",
          [](const Expr& self) { return static_cast<int>(self.dtype()); })
      .def("index",
           [](const Expr& self, const nb::list& items, OpOptions options) {
             Key key;
             key.reserve(items.size());
             for (const nb::handle item : items) key.push_back(ToKeyItem(item));
             return self.Index(std::move(key), std::move(options));
           })
      .def("index_select", &Expr::IndexSelect)
      .def("gather", &Expr::Gather)
      .def(
          "embedding_bag",
          [](const Expr& self, Expr indices, std::optional<Expr> offsets,
             int mode, std::optional<Expr> weights, bool include_last_offset,
             std::optional<int64_t> padding_idx, OpOptions options) {
            return self.EmbeddingBag(
                {std::move(indices), std::move(offsets),
                 static_cast<BagMode>(mode), std::move(weights),
                 include_last_offset, padding_idx},
                std::move(options));
          },
          nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(), nb::arg(),
          nb::arg().none(), nb::arg())
      .def("tril", &Expr::Tril)
      .def("triu", &Expr::Triu);

  nb::class_<Store>(module, "Store")
      .def("__init__", [](Store* self, Expr value, std::string name,
                          std::string device, Convention convention) {
        new (self) Store{std::move(value),
                         {std::move(name), std::move(device), convention}};
      });

  nb::class_<Write>(module, "Write")
      .def(
          "__init__",
          [](Write* self, Expr where, Expr values, std::optional<Alpha> alpha) {
            new (self) Write{std::move(where), std::move(values), alpha};
          },
          nb::arg(), nb::arg(), nb::arg().none());

  nb::class_<Transaction>(module, "Transaction")
      .def(nb::init<std::vector<Expr>, std::vector<Store>, std::vector<Write>,
                    std::optional<ToGpu>>(),
           nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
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
      .def_ro("gpu_route", &Explanation::gpu_route)
      .def("__repr__", &Explanation::ToString);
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

nb::dict BagModes() {
  nb::dict numbers;
  for (int number = 1; const absl::string_view name : kBagModeNames)
    numbers[std::string(name).c_str()] = number++;
  return numbers;
}

}  // namespace

nb::tuple ToTuple(const Shape& shape) {
  auto extents = nb::steal<nb::tuple>(PyTuple_New(Rank(shape)));
  for (int axis = 0; axis < Rank(shape); ++axis) {
    PyTuple_SetItem(extents.ptr(), axis, PyLong_FromLongLong(shape[axis]));
  }
  return extents;
}

TensorType ToType(int dtype, const nb::tuple& extents) {
  TensorType type{static_cast<DType>(dtype), {}};
  for (const nb::handle extent : extents)
    type.shape.push_back(nb::cast<int64_t>(extent));
  return type;
}

std::optional<Tensor> ToTensor(nb::handle array, int dtype) {
  const auto view = std::make_shared<BorrowedBytes>(array, PyBUF_STRIDES);
  if (PyBuffer_IsContiguous(view.get(), 'C') == 0) return std::nullopt;
  const std::span bytes(static_cast<const std::byte*>(view->buf), view->len);
  return Tensor{
      {static_cast<DType>(dtype), Dims(view->shape, view->shape + view->ndim)},
      Buffer::Borrow(bytes, view)};
}

void BindValues(nb::module_& module) {
  module.attr("DTYPES") = DTypes();
  module.attr("BAG_MODES") = BagModes();
  nb::enum_<Convention>(module, "Convention")
      .value("NUMPY", Convention::kNumpy)
      .value("TORCH", Convention::kTorch)
      .value("BOTH", Convention::kBoth);
  BindHandle(module);
  BindExpr(module);
  BindExplanation(module);
}

}  // namespace gatherd
