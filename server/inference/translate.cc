#include "server/inference/translate.h"

#include <cstdint>
#include <cstring>
#include <iterator>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "base/status.h"
#include "server/inference/models.h"

namespace gatherd::oip {
namespace {

using Contents = inference::InferTensorContents;
using Parameter = inference::InferParameter;
using Request = inference::ModelInferRequest;

absl::Status Invalid(const auto&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

absl::Status Blame(absl::string_view what, absl::string_view name,
                   const absl::Status& status) {
  return WithContext(absl::StrCat(what, " ", Quote(name)), status);
}

// To ignore these would be to answer another question than the client's.
absl::Status CheckTensorParameters(const auto& tensor) {
  for (const auto& [name, value] : tensor.parameters()) {
    if (absl::StartsWith(name, "shared_memory") || name == "classification") {
      return absl::UnimplementedError(absl::StrCat(
          "parameter ", Quote(name), " belongs to an extension of Triton's ",
          "that gatherd does not serve"));
    }
  }
  return absl::OkStatus();
}

int CountValues(const Contents& contents) {
  return contents.bool_contents_size() + contents.int_contents_size() +
         contents.int64_contents_size() + contents.uint_contents_size() +
         contents.uint64_contents_size() + contents.fp32_contents_size() +
         contents.fp64_contents_size() + contents.bytes_contents_size();
}

// The raw form of `count` values, which must all be in the field `values`.
template <typename Element, typename Value>
absl::StatusOr<std::string> Pack(
    const google::protobuf::RepeatedField<Value>& values,
    absl::string_view field, int count) {
  if (values.size() != count) return Invalid("its values belong in ", field);
  std::string bytes(count * sizeof(Element), '\0');
  for (int n = 0; n < count; ++n) {
    if constexpr (!std::is_same_v<Element, Value>) {
      if (!std::in_range<Element>(values[n])) {
        return Invalid(field, "[", n, "] is ", values[n],
                       ", which does not fit in ", NameOf(DTypeOf<Element>()));
      }
    }
    const auto element = static_cast<Element>(values[n]);
    std::memcpy(&bytes[n * sizeof(Element)], &element, sizeof(Element));
  }
  return bytes;
}

absl::StatusOr<std::string> Pack(const Contents& contents,
                                 const TensorType& type) {
  const int count = CountValues(contents);
  if (count != ElementCount(type.shape)) {
    return Invalid("it has ", count, " values, but shape ",
                   FormatShape(type.shape), " takes ",
                   ElementCount(type.shape));
  }
  switch (type.dtype) {
    case DType::kBool:
      return Pack<bool>(contents.bool_contents(), "bool_contents", count);
    case DType::kInt8:
      return Pack<int8_t>(contents.int_contents(), "int_contents", count);
    case DType::kInt16:
      return Pack<int16_t>(contents.int_contents(), "int_contents", count);
    case DType::kInt32:
      return Pack<int32_t>(contents.int_contents(), "int_contents", count);
    case DType::kInt64:
      return Pack<int64_t>(contents.int64_contents(), "int64_contents", count);
    case DType::kUint8:
      return Pack<uint8_t>(contents.uint_contents(), "uint_contents", count);
    case DType::kUint16:
      return Pack<uint16_t>(contents.uint_contents(), "uint_contents", count);
    case DType::kUint32:
      return Pack<uint32_t>(contents.uint_contents(), "uint_contents", count);
    case DType::kUint64:
      return Pack<uint64_t>(contents.uint64_contents(), "uint64_contents",
                            count);
    case DType::kFloat32:
      return Pack<float>(contents.fp32_contents(), "fp32_contents", count);
    case DType::kFloat64:
      return Pack<double>(contents.fp64_contents(), "fp64_contents", count);
    default:
      return Invalid("its values belong in raw_input_contents");
  }
}

// Unless the request came with raw contents, this packs them into `raw`.
absl::StatusOr<Tensor> ReadInput(Request::InferInputTensor& input, bool is_raw,
                                 std::string& raw, const Limits& limits) {
  GATHERD_ASSIGN_OR_RETURN(const DType dtype, ReadDatatype(input.datatype()));
  GATHERD_RETURN_IF_ERROR(limits.CheckRank(input.shape_size()));
  TensorType type{dtype, Shape(input.shape().begin(), input.shape().end())};
  GATHERD_RETURN_IF_ERROR(CheckedByteSize(dtype, type.shape).status());
  if (!is_raw) {
    GATHERD_ASSIGN_OR_RETURN(raw, Pack(input.contents(), type));
    input.clear_contents();
  }
  if (CountValues(input.contents()) > 0)
    return Invalid("it has contents, but the request has raw_input_contents");
  GATHERD_RETURN_IF_ERROR(CheckPayloadSize(type, std::ssize(raw)));
  return Tensor{std::move(type), Buffer::Borrow(std::as_bytes(std::span(raw)))};
}

// The number of each input's value, by the input's name.
using Numbers = std::map<absl::string_view, uint32_t>;

absl::StatusOr<Numbers> NumberInputs(const Request& request) {
  Numbers numbers;
  for (const Request::InferInputTensor& input : request.inputs()) {
    const absl::Status status =
        numbers.emplace(input.name(), numbers.size()).second
            ? CheckTensorParameters(input)
            : Invalid("it is sent twice");
    if (!status.ok()) return Blame("input", input.name(), status);
  }
  return numbers;
}

absl::Status ReadInputs(Request& request, const Limits& limits,
                        Program& program) {
  const int raw_count = request.raw_input_contents_size();
  if (raw_count != 0 && raw_count != request.inputs_size()) {
    return Invalid("there are ", request.inputs_size(), " inputs, but ",
                   raw_count, " raw_input_contents");
  }
  for (int n = 0; n < request.inputs_size(); ++n) {
    std::string& raw = raw_count > 0 ? *request.mutable_raw_input_contents(n)
                                     : *request.add_raw_input_contents();
    absl::StatusOr<Tensor> tensor =
        ReadInput(*request.mutable_inputs(n), raw_count > 0, raw, limits);
    if (!tensor.ok())
      return Blame("input", request.inputs(n).name(), tensor.status());
    program.inputs.emplace_back(*std::move(tensor));
  }
  return absl::OkStatus();
}

std::optional<uint32_t> TakeIfSent(Numbers& unused, absl::string_view name) {
  if (const auto node = unused.extract(name)) return node.mapped();
  return std::nullopt;
}

absl::StatusOr<uint32_t> Take(Numbers& unused, absl::string_view name) {
  if (const auto number = TakeIfSent(unused, name)) return *number;
  return Invalid("input ", Quote(name), " is missing");
}

absl::StatusOr<uint32_t> TakeData(const Model& model, Numbers& unused,
                                  Program& program) {
  if (model.tensor) {
    program.inputs.emplace_back(ResidentRef{{.text = *model.tensor}});
    return program.inputs.size() - 1;
  }
  GATHERD_ASSIGN_OR_RETURN(const uint32_t data, Take(unused, kData));
  const DType sent = std::get<Tensor>(program.inputs[data]).dtype();
  if (!model.dtype || model.dtype == sent) return data;
  return Invalid("input ", Quote(kData), " is ", *DatatypeOf(sent),
                 ", but the model takes ", *DatatypeOf(*model.dtype));
}

// "indexN" is item N of the key. The items that are left out are ":".
absl::Status TakeKey(Numbers& unused, const Limits& limits, Step& step) {
  for (auto next = unused.begin(); next != unused.end();) {
    const auto input = next++;
    int item = 0;
    if (!absl::SimpleAtoi(absl::StripPrefix(input->first, kIndex), &item) ||
        item < 0 || input->first != absl::StrCat(kIndex, item))
      continue;
    GATHERD_RETURN_IF_ERROR(limits.CheckKeyItems(int64_t{item} + 1));
    while (std::ssize(step.key) <= item)
      step.key.emplace_back().emplace<Slice>();
    step.key[item] = ValueNumber{input->second};
    unused.erase(input);
  }
  if (!step.key.empty()) return absl::OkStatus();
  return Invalid(R"(the key is missing: send input "index0", "index1", ...)");
}

absl::Status AddStep(const Model& model, Numbers unused, const Limits& limits,
                     Program& program) {
  Step& step = program.steps.emplace_back(Step{.op = model.op});
  GATHERD_ASSIGN_OR_RETURN(step.data, TakeData(model, unused, program));
  const Arguments arguments = InfoOf(model.op).arguments;
  if (arguments == Arguments::kKey)
    GATHERD_RETURN_IF_ERROR(TakeKey(unused, limits, step));
  if (arguments == Arguments::kDimAndIndex) {
    GATHERD_ASSIGN_OR_RETURN(step.index, Take(unused, kIndex));
  }
  if (arguments == Arguments::kBags) {
    GATHERD_ASSIGN_OR_RETURN(step.bags.indices, Take(unused, kIndices));
    step.bags.offsets = TakeIfSent(unused, kOffsets);
    step.bags.per_sample_weights = TakeIfSent(unused, kWeights);
  }
  if (unused.empty()) return absl::OkStatus();
  return Invalid("the model has no input ", Quote(unused.begin()->first));
}

// Triton's clients add these for its scheduler. None changes a result.
bool IsForTriton(absl::string_view parameter) {
  return parameter == "priority" || parameter == "timeout" ||
         absl::StartsWith(parameter, "sequence_") ||
         absl::StartsWith(parameter, "triton_");
}

absl::Status ReadInt64(const Parameter& value, auto& field) {
  if (!value.has_int64_param()) return Invalid("it must be an int64");
  field = value.int64_param();
  return absl::OkStatus();
}

absl::Status NotTaken(absl::string_view own_parameters) {
  return Invalid("the model does not take it, only ", own_parameters,
                 "device and convention");
}

absl::Status ReadBagParameter(absl::string_view name, const Parameter& value,
                              BasicBags<uint32_t>& bags) {
  if (name == "padding_idx") return ReadInt64(value, bags.padding_idx);
  if (name == "mode") {
    const std::optional<BagMode> mode = BagModeNamed(value.string_param());
    if (!mode) return Invalid(R"(it must be "sum", "mean" or "max")");
    bags.mode = *mode;
  } else if (name == "include_last_offset") {
    if (!value.has_bool_param()) return Invalid("it must be a bool");
    bags.include_last_offset = value.bool_param();
  } else {
    return NotTaken("mode, include_last_offset, padding_idx, ");
  }
  return absl::OkStatus();
}

absl::Status ReadOpParameter(absl::string_view name, const Parameter& value,
                             Step& step) {
  switch (InfoOf(step.op).arguments) {
    case Arguments::kKey:
      return NotTaken("");
    case Arguments::kDimAndIndex:
      return name == "dim" ? ReadInt64(value, step.dim) : NotTaken("dim, ");
    case Arguments::kDiagonal:
      return name == "diagonal" ? ReadInt64(value, step.diagonal)
                                : NotTaken("diagonal, ");
    case Arguments::kBags:
      return ReadBagParameter(name, value, step.bags);
  }
  std::unreachable();
}

absl::Status ReadParameter(absl::string_view name, const Parameter& value,
                           Step& step) {
  if (name == "device") {
    if (!value.has_string_param()) return Invalid("it must be a string");
    step.device = value.string_param();
  } else if (name == "convention") {
    const bool torch = value.string_param() == "torch";
    if (!torch && value.string_param() != "numpy")
      return Invalid(R"(it must be "numpy" or "torch")");
    step.convention = torch ? Convention::kTorch : Convention::kNumpy;
  } else if (!IsForTriton(name)) {
    return ReadOpParameter(name, value, step);
  }
  return absl::OkStatus();
}

absl::Status CheckOutputs(const Request& request) {
  for (const auto& output : request.outputs()) {
    const absl::Status status =
        output.name() == kOutput
            ? CheckTensorParameters(output)
            : Invalid("the model's only output is ", Quote(kOutput));
    if (!status.ok()) return Blame("output", output.name(), status);
  }
  if (request.outputs_size() <= 1) return absl::OkStatus();
  return Invalid("output ", Quote(kOutput), " is asked for more than once");
}

}  // namespace

absl::StatusOr<Program> Translate(Request& request, const Limits& limits) {
  GATHERD_ASSIGN_OR_RETURN(
      const Model model,
      Model::Parse(request.model_name(), request.model_version()));
  GATHERD_RETURN_IF_ERROR(limits.CheckInputs(request.inputs_size()));
  GATHERD_RETURN_IF_ERROR(CheckOutputs(request));
  GATHERD_ASSIGN_OR_RETURN(Numbers numbers, NumberInputs(request));
  Program program;
  GATHERD_RETURN_IF_ERROR(ReadInputs(request, limits, program));
  GATHERD_RETURN_IF_ERROR(AddStep(model, std::move(numbers), limits, program));
  for (const auto& [name, value] : request.parameters()) {
    const absl::Status status =
        ReadParameter(name, value, program.steps.front());
    if (!status.ok()) return Blame("parameter", name, status);
  }
  program.outputs.push_back({static_cast<uint32_t>(program.inputs.size())});
  return program;
}

}  // namespace gatherd::oip
