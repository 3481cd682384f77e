#ifndef GATHERD_SERVER_INFERENCE_TRANSLATE_H_
#define GATHERD_SERVER_INFERENCE_TRANSLATE_H_

#include "absl/status/statusor.h"
#include "gatherd/v1/gatherd.pb.h"
#include "inference/inference.pb.h"
#include "server/engine/limits.h"

namespace gatherd::oip {

// Turns `request` into a program of one step and one result, and takes its
// inputs' elements. The op's own rules are left to the engine.
absl::StatusOr<v1::RunRequest> Translate(inference::ModelInferRequest& request,
                                         const Limits& limits);

}  // namespace gatherd::oip

#endif  // GATHERD_SERVER_INFERENCE_TRANSLATE_H_
