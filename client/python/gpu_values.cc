// Tensors on the caller's GPU, which cross to and from Python through DLPack.

#include <bit>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "client/cpp/client.h"
#include "client/python/bindings.h"
#include "client/python/gil.h"
#include "nanobind/ndarray.h"

namespace gatherd {
namespace {

// The codes are DLPack's.
nb::dlpack::dtype InDlpack(DType dtype) {
  const auto code = [&]() -> uint8_t {
    switch (dtype) {
      case DType::kBool:
        return 6;
      case DType::kInt8:
      case DType::kInt16:
      case DType::kInt32:
      case DType::kInt64:
        return 0;
      case DType::kBfloat16:
        return 4;
      case DType::kComplex64:
      case DType::kComplex128:
        return 5;
      case DType::kFloat8E4m3fn:
        return 10;
      case DType::kFloat8E4m3fnuz:
        return 11;
      case DType::kFloat8E5m2:
        return 12;
      case DType::kFloat8E5m2fnuz:
        return 13;
      case DType::kFloat8E8m0fnu:
        return 14;
      default:
        return IsInteger(dtype) ? 1 : 2;
    }
  };
  return {code(), static_cast<uint8_t>(8 * WidthOf(dtype)), 1};
}

std::optional<DType> FromDlpack(nb::dlpack::dtype wanted) {
  for (int number = 1; const std::optional<DType> dtype = DTypeNumbered(number);
       ++number) {
    if (InDlpack(*dtype) == wanted) return dtype;
  }
  return std::nullopt;
}

// An object with DLPack's two methods. Only recent readers know float8, so it
// may pass `as_uint8`.
nb::ndarray<nb::array_api> Export(nb::handle self, bool as_uint8) {
  const auto& tensor = nb::cast<const GpuTensor&>(self);
  const std::vector<size_t> shape(tensor.type.shape.begin(),
                                  tensor.type.shape.end());
  return {tensor.data,
          shape.size(),
          shape.data(),
          self,
          /*strides=*/nullptr,
          InDlpack(as_uint8 ? DType::kUint8 : tensor.type.dtype),
          nb::device::cuda::value,
          tensor.gpu};
}

// gRPC never sees these, so the last to let go is a thread of Python's.
std::shared_ptr<const void> Holding(nb::object owner) {
  return {owner.release().ptr(), [](PyObject* object) {
            const GilHeld held;
            Py_DECREF(object);
          }};
}

Expr FromAddress(nb::object owner, uintptr_t address, int dtype,
                 const nb::tuple& shape, int gpu, uintptr_t stream) {
  return GpuTensor{ToType(dtype, shape), gpu, std::bit_cast<void*>(address),
                   std::bit_cast<void*>(stream), Holding(std::move(owner))};
}

// Nothing unless it is in C order, and has a dtype of ours.
std::optional<Expr> FromCapsule(nb::handle capsule) {
  nb::ndarray<nb::ro, nb::c_contig, nb::device::cuda> array;
  if (!nb::try_cast(capsule, array, /*convert=*/false)) return std::nullopt;
  return FromDlpack(array.dtype()).transform([&](DType dtype) -> Expr {
    return GpuTensor{
        {dtype, Shape(array.shape_ptr(), array.shape_ptr() + array.ndim())},
        array.device_id(),
        const_cast<void*>(array.data()),
        /*stream=*/nullptr,
        std::make_shared<decltype(array)>(array)};
  });
}

}  // namespace

void BindGpuValues(nb::module_& module) {
  nb::class_<GpuTensor>(module, "GpuTensor")
      .def_prop_ro("dtype",
                   [](const GpuTensor& self) {
                     return static_cast<int>(self.type.dtype);
                   })
      .def_prop_ro(
          "shape",
          [](const GpuTensor& self) { return ToTuple(self.type.shape); })
      .def_ro("gpu", &GpuTensor::gpu)
      .def("export", Export, nb::rv_policy::reference);

  nb::class_<ToGpu>(module, "ToGpu").def(nb::init<int, bool>());
  module.def("gpu_expr", FromAddress);
  module.def("dlpack_expr", FromCapsule);
}

}  // namespace gatherd
