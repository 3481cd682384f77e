#include "client/python/results.h"

#include "base/status.h"

namespace gatherd {

void RaiseIfError(const absl::Status& status) {
  // Interrupted() leaves the signal handler's exception behind.
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (status.ok()) return;
  const nb::bytes message(status.message().data(), status.message().size());
  nb::module_::import_("gatherd._errors")
      .attr("raise_status")(status.raw_code(), message, ReasonOf(status),
                            RequestIdOf(status));
}

nb::object ToPython(Tensor tensor) {
  return nb::make_tuple(std::move(tensor.buffer),
                        static_cast<int>(tensor.dtype()),
                        ToTuple(tensor.shape()));
}

nb::object ToPython(OneOutput one) {
  Outputs& outputs = one.outputs;
  return outputs.results.empty()
             ? nb::cast(std::move(outputs.gpu_results.front()))
             : ToPython(std::move(outputs.results.front()));
}

nb::object ToPython(Outputs outputs) {
  nb::list results;
  for (Tensor& tensor : outputs.results)
    results.append(ToPython(std::move(tensor)));
  for (GpuTensor& result : outputs.gpu_results)
    results.append(std::move(result));
  return nb::make_tuple(results, std::move(outputs.stored));
}

// Each in the order of gatherd.Device's fields.
nb::object ToPython(const std::vector<DeviceInfo>& devices) {
  nb::list list;
  for (const DeviceInfo& device : devices) {
    list.append(nb::make_tuple(
        device.name, device.health, device.last_fault, device.restarts,
        device.memory_used, device.memory_limit, device.bytes_uploaded,
        device.bytes_downloaded, device.bytes_allocated, device.uuid));
  }
  return list;
}

nb::object ResultToPython(const absl::Status& status) {
  RaiseIfError(status);
  return nb::none();
}

}  // namespace gatherd
