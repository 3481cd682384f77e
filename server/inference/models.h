// The ops as models of the Open Inference Protocol: their names, their
// datatypes and the requests that describe them. See docs/triton.md.

#ifndef GATHERD_SERVER_INFERENCE_MODELS_H_
#define GATHERD_SERVER_INFERENCE_MODELS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "inference/inference.pb.h"
#include "kernels/tensor/dtype.h"
#include "kernels/tensor/op.h"
#include "server/engine/engine.h"

namespace gatherd::oip {

inline constexpr const char* kVersion = "1";
inline constexpr const char* kData = "data";
inline constexpr const char* kIndex = "index";  // The op `index` numbers them.
inline constexpr const char* kIndices = "indices";
inline constexpr const char* kOffsets = "offsets";
inline constexpr const char* kWeights = "per_sample_weights";
inline constexpr const char* kOutput = "output";

// What a model's name means: "OP", "OP:DATATYPE" or "TENSOR.OP".
struct Model {
  // Does not look the tensor up.
  static absl::StatusOr<Model> Parse(absl::string_view name,
                                     absl::string_view version);

  Op op = Op::kIndex;
  std::optional<DType> dtype = std::nullopt;         // Of the data to send.
  std::optional<std::string> tensor = std::nullopt;  // In place of sent data.
};

// Each side has types that the other lacks.
absl::StatusOr<DType> ReadDatatype(absl::string_view datatype);
absl::StatusOr<std::string> DatatypeOf(DType dtype);

absl::StatusOr<inference::ServerMetadataResponse> ServerMetadata(
    const Engine& engine, const inference::ServerMetadataRequest& request);
absl::StatusOr<inference::ModelReadyResponse> ModelReady(
    const Engine& engine, const inference::ModelReadyRequest& request);
absl::StatusOr<inference::ModelMetadataResponse> ModelMetadata(
    const Engine& engine, const inference::ModelMetadataRequest& request);
absl::StatusOr<inference::ModelConfigResponse> ModelConfig(
    const Engine& engine, const inference::ModelConfigRequest& request);

// May take a while. Fails once the names pass `max_bytes`.
absl::StatusOr<inference::RepositoryIndexResponse> RepositoryIndex(
    const Engine& engine, const inference::RepositoryIndexRequest& request,
    int64_t max_bytes);

}  // namespace gatherd::oip

#endif  // GATHERD_SERVER_INFERENCE_MODELS_H_
