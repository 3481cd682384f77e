#include "files/safetensors_header.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "absl/numeric/int128.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "nlohmann/json.hpp"

namespace gatherd {
namespace {

using Json = nlohmann::json;

constexpr absl::string_view kMetadata = "__metadata__";

struct TypeCode {
  absl::string_view code;
  DType dtype;
};

constexpr auto kTypeCodes = std::to_array<TypeCode>({
    {"BOOL", DType::kBool},
    {"I8", DType::kInt8},
    {"I16", DType::kInt16},
    {"I32", DType::kInt32},
    {"I64", DType::kInt64},
    {"U8", DType::kUint8},
    {"U16", DType::kUint16},
    {"U32", DType::kUint32},
    {"U64", DType::kUint64},
    {"F16", DType::kFloat16},
    {"BF16", DType::kBfloat16},
    {"F32", DType::kFloat32},
    {"F64", DType::kFloat64},
    {"C64", DType::kComplex64},
    {"F8_E4M3", DType::kFloat8E4m3fn},
    {"F8_E5M2", DType::kFloat8E5m2},
    {"F8_E4M3FNUZ", DType::kFloat8E4m3fnuz},
    {"F8_E5M2FNUZ", DType::kFloat8E5m2fnuz},
    {"F8_E8M0", DType::kFloat8E8m0fnu},
});

struct PackedCode {
  absl::string_view code;
  int bits;
};

constexpr auto kPackedCodes =
    std::to_array<PackedCode>({{"F4", 4}, {"F6_E2M3", 6}, {"F6_E3M2", 6}});

// Why a tensor cannot be held. Fails if its size is known to be wrong.
absl::StatusOr<std::string> WhyUnsupported(absl::string_view code,
                                           const Shape& shape, int64_t size) {
  std::string lack = absl::StrCat("dtype ", Quote(code), " is not supported");
  const auto* packed = std::ranges::find(kPackedCodes, code, &PackedCode::code);
  if (packed == kPackedCodes.end()) return lack;
  GATHERD_ASSIGN_OR_RETURN(const int64_t count,
                           CheckedByteSize(DType::kUint8, shape));
  if (absl::int128(count) * packed->bits != absl::int128(size) * 8) {
    return absl::InvalidArgumentError(absl::StrCat(
        count, " elements of ", code, " do not take ", size, " bytes"));
  }
  return absl::StrCat(lack, ": its ", packed->bits,
                      "-bit elements are packed, and gatherd moves whole "
                      "bytes; save it as uint8 to serve those");
}

// One tensor's object, as far as it has been read.
struct Fields {
  std::optional<std::string> dtype;
  std::optional<Dims> shape;
  std::optional<Dims> data_offsets;
};

absl::StatusOr<FileEntry> ToEntry(const std::string& name,
                                  const Fields& fields) {
  if (!fields.dtype || !fields.shape || !fields.data_offsets) {
    return absl::InvalidArgumentError(
        "it needs a dtype string, a shape list and a data_offsets list");
  }
  const Dims& offsets = *fields.data_offsets;
  if (offsets.size() != 2 || offsets[0] > offsets[1])
    return absl::InvalidArgumentError("data_offsets is not [begin, end]");
  FileEntry entry{.name = name, .bytes = {offsets[0], offsets[1]}};
  const absl::string_view code = *fields.dtype;
  const auto* found = std::ranges::find(kTypeCodes, code, &TypeCode::code);
  if (found == kTypeCodes.end()) {
    GATHERD_ASSIGN_OR_RETURN(
        entry.unsupported,
        WhyUnsupported(code, *fields.shape, entry.bytes.size()));
    return entry;
  }
  entry.type = {found->dtype, *fields.shape};
  GATHERD_RETURN_IF_ERROR(CheckPayloadSize(entry.type, entry.bytes.size()));
  return entry;
}

// Builds the entries from the parser's events. A JSON tree would hide repeated
// keys, and take dozens of times the header's size.
class EntryCollector final : public nlohmann::json_sax<Json> {
 public:
  absl::StatusOr<SafetensorsHeader> Collect(absl::string_view text) && {
    if (!Json::sax_parse(text.begin(), text.end(), this)) return error_;
    return std::move(header_);
  }

  bool start_object(size_t /*size*/) override {
    if (list_ != nullptr) return OtherValue();
    return Descend();
  }

  bool end_object() override {
    if (--depth_ != kInHeader || name_ == kMetadata) return true;
    absl::StatusOr<FileEntry> entry =
        ToEntry(name_, std::exchange(fields_, {}));
    if (!entry.ok()) return FailEntry(entry.status());
    header_.entries.push_back(*std::move(entry));
    return true;
  }

  bool key(std::string& key) override {
    if (depth_ == kInHeader) {
      name_ = key;
      return names_.insert(key).second || FailEntry("the header repeats it");
    }
    if (depth_ != kInEntry) return true;
    field_ = key;
    const bool repeated = (key == "dtype" && fields_.dtype) ||
                          (key == "shape" && fields_.shape) ||
                          (key == "data_offsets" && fields_.data_offsets);
    return !repeated || FailEntry(absl::StrCat("it repeats ", key));
  }

  bool start_array(size_t /*size*/) override {
    if (!OtherValue()) return false;
    if (AtField("shape")) list_ = &fields_.shape.emplace();
    if (AtField("data_offsets")) list_ = &fields_.data_offsets.emplace();
    return Descend();
  }

  bool end_array() override {
    --depth_;
    list_ = nullptr;
    return true;
  }

  bool number_unsigned(uint64_t number) override {
    if (list_ == nullptr || !std::in_range<int64_t>(number))
      return OtherValue();
    if (list_->size() == kMaxRank) {
      return FailEntry(
          absl::StrCat(field_, " has more than ", kMaxRank, " numbers"));
    }
    list_->push_back(static_cast<int64_t>(number));
    return true;
  }

  bool string(std::string& text) override {
    if (AtField("dtype")) fields_.dtype = text;
    if (depth_ == kInEntry && name_ == kMetadata && field_ == "format")
      header_.from_torch = text == "pt";
    return OtherValue();
  }

  bool null() override { return name_ == kMetadata || OtherValue(); }
  bool boolean(bool /*value*/) override { return OtherValue(); }
  bool binary(binary_t& /*value*/) override { return OtherValue(); }
  bool number_integer(int64_t /*negative*/) override { return OtherValue(); }
  bool number_float(double /*value*/, const std::string& /*text*/) override {
    return OtherValue();
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    return Fail(
        absl::StrCat("the header is not valid JSON, at byte ", position));
  }

 private:
  // Depths, in open brackets.
  static constexpr int kInHeader = 1;
  static constexpr int kInEntry = 2;
  static constexpr int kMaxDepth = 16;

  bool AtField(absl::string_view field) const {
    return depth_ == kInEntry && name_ != kMetadata && field_ == field;
  }

  bool Descend() {
    return ++depth_ <= kMaxDepth || Fail("the header is nested too deeply");
  }

  // Passes over a value in the metadata or in a field that we do not know.
  bool OtherValue() {
    if (depth_ < kInHeader) return Fail("the header is not a JSON object");
    if (depth_ == kInHeader) return FailEntry("it is not a JSON object");
    return list_ == nullptr ||
           FailEntry(
               absl::StrCat(field_, " takes integers from 0 to 2^63 - 1"));
  }

  bool Fail(absl::string_view message) {
    error_ = absl::InvalidArgumentError(message);
    return false;
  }
  bool FailEntry(absl::string_view message) {
    return FailEntry(absl::InvalidArgumentError(message));
  }
  bool FailEntry(const absl::Status& status) {
    error_ = WithContext(absl::StrCat("tensor ", Quote(name_)), status);
    return false;
  }

  int depth_ = 0;
  std::string name_;   // The last key in the header.
  std::string field_;  // The last key in an entry.
  Fields fields_;
  Dims* list_ = nullptr;  // The one of `fields_` that is being read.
  std::set<std::string> names_;
  SafetensorsHeader header_;
  absl::Status error_;
};

}  // namespace

absl::StatusOr<SafetensorsHeader> ParseSafetensorsHeader(
    absl::string_view text) {
  GATHERD_ASSIGN_OR_RETURN(SafetensorsHeader header,
                           EntryCollector().Collect(text));
  std::ranges::sort(header.entries, {}, [](const FileEntry& entry) {
    return std::tie(entry.bytes.begin, entry.bytes.end, entry.name);
  });
  int64_t covered = 0;
  for (const FileEntry& entry : header.entries) {
    const Range& bytes = entry.bytes;
    if (bytes.begin != covered) {
      return absl::InvalidArgumentError(
          absl::StrCat("tensor ", Quote(entry.name), " starts at byte ",
                       bytes.begin, ", not ", covered, ": ",
                       bytes.begin < covered ? "it overlaps another"
                                             : "that leaves a hole"));
    }
    covered = bytes.end;
  }
  return header;
}

absl::StatusOr<std::string> FormatSafetensorsHeader(
    const SafetensorsHeader& header) {
  Json json = Json::object();
  if (header.from_torch) json[std::string(kMetadata)] = {{"format", "pt"}};
  for (const FileEntry& entry : header.entries) {
    const std::string& name = entry.name;
    const TensorType& type = entry.type;
    const auto* found =
        std::ranges::find(kTypeCodes, type.dtype, &TypeCode::dtype);
    if (found == kTypeCodes.end() || name == kMetadata) {
      return absl::InvalidArgumentError(absl::StrCat(
          "tensor ", Quote(name), ": a .safetensors file cannot hold ",
          name == kMetadata ? "a tensor named __metadata__"
                            : NameOf(type.dtype),
          "; write a .npy file instead"));
    }
    if (json.contains(name)) {
      return absl::InvalidArgumentError(
          absl::StrCat("two tensors are named ", Quote(name)));
    }
    json[name] = {{"dtype", std::string(found->code)},
                  {"shape", type.shape},
                  {"data_offsets", {entry.bytes.begin, entry.bytes.end}}};
  }
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace gatherd
