#ifndef GATHERD_SERVER_INFERENCE_TRANSLATE_H_
#define GATHERD_SERVER_INFERENCE_TRANSLATE_H_

#include "absl/status/statusor.h"
#include "inference/inference.pb.h"
#include "server/engine/limits.h"
#include "server/engine/program.h"

namespace gatherd::oip {

// Makes a program of one step, and checks the limits. The program borrows from
// `request`, whose typed contents become raw ones.
absl::StatusOr<Program> Translate(inference::ModelInferRequest& request,
                                  const Limits& limits);

}  // namespace gatherd::oip

#endif  // GATHERD_SERVER_INFERENCE_TRANSLATE_H_
