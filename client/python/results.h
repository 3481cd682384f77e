// What the calls return, for Python. Each function needs the GIL.

#ifndef GATHERD_CLIENT_PYTHON_RESULTS_H_
#define GATHERD_CLIENT_PYTHON_RESULTS_H_

#include <utility>
#include <vector>

#include "client/cpp/client.h"
#include "client/python/bindings.h"

namespace gatherd {

void RaiseIfError(const absl::Status& status);

template <typename T>
T RaiseIfError(absl::StatusOr<T> result) {
  RaiseIfError(result.status());
  return *std::move(result);
}

// The outputs of a call that returns one tensor and stores none.
struct OneOutput {
  Outputs outputs;
};

nb::object ToPython(Tensor tensor);
nb::object ToPython(OneOutput one);
nb::object ToPython(Outputs outputs);
nb::object ToPython(const std::vector<DeviceInfo>& devices);

inline absl::StatusOr<OneOutput> AsOne(absl::StatusOr<Outputs> outputs) {
  if (!outputs.ok()) return outputs.status();
  return OneOutput{*std::move(outputs)};
}

// Raises, or gives None.
nb::object ResultToPython(const absl::Status& status);

template <typename T>
nb::object ResultToPython(absl::StatusOr<T> result) {
  T value = RaiseIfError(std::move(result));
  if constexpr (requires { ToPython(std::move(value)); }) {
    return ToPython(std::move(value));
  } else {
    return nb::cast(std::move(value));
  }
}

}  // namespace gatherd

#endif  // GATHERD_CLIENT_PYTHON_RESULTS_H_
