// What the parts of gatherd._core share.

#ifndef GATHERD_CLIENT_PYTHON_BINDINGS_H_
#define GATHERD_CLIENT_PYTHON_BINDINGS_H_

#include "kernels/tensor/tensor.h"
#include "nanobind/nanobind.h"
#include "nanobind/stl/optional.h"
#include "nanobind/stl/string.h"
#include "nanobind/stl/variant.h"
#include "nanobind/stl/vector.h"

namespace gatherd {

namespace nb = nanobind;

nb::tuple ToTuple(const Shape& shape);
TensorType ToType(int dtype, const nb::tuple& extents);

// Refers to the array's bytes. Nothing unless they are in C order.
std::optional<Tensor> ToTensor(nb::handle array, int dtype);

// What goes into a call or comes out of one: bytes, handles, expressions and
// explanations.
void BindValues(nb::module_& module);
void BindGpuValues(nb::module_& module);

// The calls of asyncio.
void BindMailbox(nb::module_& module);

}  // namespace gatherd

#endif  // GATHERD_CLIENT_PYTHON_BINDINGS_H_
