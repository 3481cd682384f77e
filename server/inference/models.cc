#include "server/inference/models.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status.h"

namespace gatherd::oip {
namespace {

constexpr const char* kPlatform = "gatherd";
constexpr int64_t kAnyExtent = -1;

struct Datatype {
  DType dtype;
  absl::string_view name;
  inference::DataType number;
};

constexpr auto kDatatypes = std::to_array<Datatype>({
    {DType::kBool, "BOOL", inference::TYPE_BOOL},
    {DType::kInt8, "INT8", inference::TYPE_INT8},
    {DType::kInt16, "INT16", inference::TYPE_INT16},
    {DType::kInt32, "INT32", inference::TYPE_INT32},
    {DType::kInt64, "INT64", inference::TYPE_INT64},
    {DType::kUint8, "UINT8", inference::TYPE_UINT8},
    {DType::kUint16, "UINT16", inference::TYPE_UINT16},
    {DType::kUint32, "UINT32", inference::TYPE_UINT32},
    {DType::kUint64, "UINT64", inference::TYPE_UINT64},
    {DType::kFloat16, "FP16", inference::TYPE_FP16},
    {DType::kBfloat16, "BF16", inference::TYPE_BF16},
    {DType::kFloat32, "FP32", inference::TYPE_FP32},
    {DType::kFloat64, "FP64", inference::TYPE_FP64},
});

absl::StatusOr<Datatype> FindDatatype(DType dtype) {
  const auto* found = std::ranges::find(kDatatypes, dtype, &Datatype::dtype);
  if (found != kDatatypes.end()) return *found;
  return absl::InvalidArgumentError(
      absl::StrCat("the tensor's dtype is ", NameOf(dtype),
                   ", which the Open Inference Protocol lacks"));
}

bool IsReady(const Resident& resident) {
  return resident.device->state().health != DeviceHealth::kUnavailable;
}

// How the metadata describes data that is sent.
TensorType AnyMatrix(std::optional<DType> dtype = std::nullopt) {
  return {dtype.value_or(DType::kFloat32), {kAnyExtent, kAnyExtent}};
}

// An op has no model for data on which its every request would fail.
absl::Status CheckSuits(Op op, const TensorType& data) {
  GATHERD_RETURN_IF_ERROR(FindDatatype(data.dtype).status());
  const auto refuse = [&](const char* needs) {
    return absl::InvalidArgumentError(
        absl::StrCat(InfoOf(op).name, " needs ", needs, ", but the data is ",
                     NameOf(data.dtype), " of rank ", Rank(data.shape)));
  };
  const Arguments arguments = InfoOf(op).arguments;
  if (arguments == Arguments::kDiagonal && Rank(data.shape) < 2)
    return refuse("a rank of at least 2");
  const bool is_float = CanPool(data.dtype);
  if (arguments == Arguments::kBags && (Rank(data.shape) != 2 || !is_float))
    return refuse("a matrix of floats");
  return absl::OkStatus();
}

// An input or an output.
struct Port {
  std::string name;
  Datatype datatype;
  Shape shape;
  bool optional = false;
};

// A model's simplest request: a matrix, and a list of its rows.
struct Signature {
  std::vector<Port> inputs;
  Port output;
  bool ready = true;
};

// The inputs beside the data.
std::vector<Port> ArgumentsOf(Op op, const Port& output) {
  const Datatype int64 = *FindDatatype(DType::kInt64);
  const Shape list = {kAnyExtent};
  switch (InfoOf(op).arguments) {
    case Arguments::kKey:
      return {{absl::StrCat(kIndex, 0), int64, list}};
    case Arguments::kDimAndIndex:
      return {{kIndex, int64, op == Op::kGather ? output.shape : list}};
    case Arguments::kDiagonal:
      return {};
    case Arguments::kBags:
      return {{kIndices, int64, list},
              {kOffsets, int64, list, /*optional=*/true},
              {kWeights, output.datatype, list, /*optional=*/true}};
  }
  std::unreachable();
}

template <typename Request>
absl::StatusOr<Signature> SignatureOf(const Engine& engine,
                                      const Request& request) {
  GATHERD_ASSIGN_OR_RETURN(const Model model,
                           Model::Parse(request.name(), request.version()));
  Signature signature;
  TensorType data = AnyMatrix(model.dtype);
  if (model.tensor) {
    const ResidentKey key = {.text = *model.tensor};
    GATHERD_ASSIGN_OR_RETURN(const std::vector<ResidentPtr> found,
                             engine.store.Find({&key, 1}));
    data = found.front()->type;
    signature.ready = IsReady(*found.front());
  }
  GATHERD_RETURN_IF_ERROR(CheckSuits(model.op, data));
  const Datatype datatype = *FindDatatype(data.dtype);
  signature.output = {kOutput, datatype, data.shape};
  if (InfoOf(model.op).arguments != Arguments::kDiagonal && !data.shape.empty())
    signature.output.shape[0] = kAnyExtent;
  signature.inputs = ArgumentsOf(model.op, signature.output);
  if (!model.tensor)
    signature.inputs.insert(signature.inputs.begin(),
                            {kData, datatype, data.shape});
  return signature;
}

void WriteMetadata(const Port& port,
                   inference::ModelMetadataResponse::TensorMetadata& message) {
  message.set_name(port.name);
  message.set_datatype(std::string(port.datatype.name));
  message.mutable_shape()->Assign(port.shape.begin(), port.shape.end());
}

void WriteConfig(const Port& port, auto& message) {
  message.set_name(port.name);
  message.set_data_type(port.datatype.number);
  message.mutable_dims()->Assign(port.shape.begin(), port.shape.end());
}

}  // namespace

absl::StatusOr<Model> Model::Parse(absl::string_view name,
                                   absl::string_view version) {
  const auto unknown = [&] {
    return absl::NotFoundError(absl::StrCat(
        "there is no model ", Quote(name),
        "; a name is OP, OP:DATATYPE or TENSOR.OP, where OP is ", ListOps()));
  };
  Model model;
  absl::string_view op = name;
  // A tensor's name may hold any character, so the dot comes first.
  if (const size_t dot = name.rfind('.'); dot != absl::string_view::npos) {
    model.tensor.emplace(name.substr(0, dot));
    op = name.substr(dot + 1);
  } else if (const size_t colon = name.find(':');
             colon != absl::string_view::npos) {
    const absl::StatusOr<DType> dtype = ReadDatatype(name.substr(colon + 1));
    if (!dtype.ok()) return unknown();
    model.dtype = *dtype;
    op = name.substr(0, colon);
  }
  const auto* found = std::ranges::find(kOps, op, &OpInfo::name);
  if (found == kOps.end()) return unknown();
  model.op = found->op;
  if (version.empty() || version == kVersion) return model;
  return absl::NotFoundError(absl::StrCat(
      "there is no version ", Quote(version), "; the only one is ", kVersion));
}

absl::StatusOr<DType> ReadDatatype(absl::string_view datatype) {
  const auto* found = std::ranges::find(kDatatypes, datatype, &Datatype::name);
  if (found != kDatatypes.end()) return found->dtype;
  std::string message =
      absl::StrCat("datatype is ", Quote(datatype), ", but must be one of");
  for (const Datatype& known : kDatatypes)
    absl::StrAppend(&message, " ", known.name);
  return absl::InvalidArgumentError(message);
}

absl::StatusOr<std::string> DatatypeOf(DType dtype) {
  GATHERD_ASSIGN_OR_RETURN(const Datatype datatype, FindDatatype(dtype));
  return std::string(datatype.name);
}

absl::StatusOr<inference::ServerMetadataResponse> ServerMetadata(
    const Engine& /*engine*/,
    const inference::ServerMetadataRequest& /*request*/) {
  inference::ServerMetadataResponse response;
  response.set_name(kPlatform);
  response.set_version(GATHERD_VERSION);
  response.add_extensions("model_configuration");
  return response;
}

absl::StatusOr<inference::ModelReadyResponse> ModelReady(
    const Engine& engine, const inference::ModelReadyRequest& request) {
  const absl::StatusOr<Signature> signature = SignatureOf(engine, request);
  inference::ModelReadyResponse response;
  response.set_ready(signature.ok() && signature->ready);
  return response;
}

absl::StatusOr<inference::ModelMetadataResponse> ModelMetadata(
    const Engine& engine, const inference::ModelMetadataRequest& request) {
  GATHERD_ASSIGN_OR_RETURN(const Signature signature,
                           SignatureOf(engine, request));
  inference::ModelMetadataResponse response;
  response.set_name(request.name());
  response.add_versions(std::string(kVersion));
  response.set_platform(kPlatform);
  for (const Port& input : signature.inputs)
    WriteMetadata(input, *response.add_inputs());
  WriteMetadata(signature.output, *response.add_outputs());
  return response;
}

absl::StatusOr<inference::ModelConfigResponse> ModelConfig(
    const Engine& engine, const inference::ModelConfigRequest& request) {
  GATHERD_ASSIGN_OR_RETURN(const Signature signature,
                           SignatureOf(engine, request));
  inference::ModelConfigResponse response;
  inference::ModelConfig& config = *response.mutable_config();
  config.set_name(request.name());
  config.set_platform(kPlatform);
  for (const Port& input : signature.inputs) {
    inference::ModelInput& message = *config.add_input();
    WriteConfig(input, message);
    message.set_optional(input.optional);
  }
  WriteConfig(signature.output, *config.add_output());
  return response;
}

absl::StatusOr<inference::RepositoryIndexResponse> RepositoryIndex(
    const Engine& engine, const inference::RepositoryIndexRequest& request,
    int64_t max_bytes) {
  inference::RepositoryIndexResponse response;
  int64_t bytes = 0;
  const auto add_ops = [&](const std::string& prefix, const TensorType& data,
                           bool ready) {
    for (const OpInfo& op : kOps) {
      if (!CheckSuits(op.op, data).ok()) continue;
      auto& model = *response.add_models();
      model.set_name(absl::StrCat(prefix, op.name));
      model.set_version(kVersion);
      model.set_state(ready ? "READY" : "UNAVAILABLE");
      bytes += std::ssize(model.name());
    }
  };
  add_ops("", AnyMatrix(), /*ready=*/true);
  for (const ResidentPtr& resident : engine.store.List()) {
    const bool ready = IsReady(*resident);
    if (ready || !request.ready())
      add_ops(resident->key.text + ".", resident->type, ready);
    GATHERD_RETURN_IF_ERROR(CheckLimit("bytes or more in the models' names",
                                       bytes, max_bytes, "--max-message-size"));
  }
  return response;
}

}  // namespace gatherd::oip
