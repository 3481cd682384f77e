#ifndef GATHERD_SERVER_INFERENCE_SERVICE_H_
#define GATHERD_SERVER_INFERENCE_SERVICE_H_

#include <memory>

#include "server/rpc/service.h"

namespace gatherd::oip {

// Serves the Open Inference Protocol, which Triton's clients speak.
std::unique_ptr<Service> NewInferenceService();

}  // namespace gatherd::oip

#endif  // GATHERD_SERVER_INFERENCE_SERVICE_H_
