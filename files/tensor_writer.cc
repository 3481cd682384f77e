#include "files/tensor_writer.h"

#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "files/npy.h"

namespace gatherd {
namespace {

absl::StatusOr<std::string> PreambleFor(Format format,
                                        std::span<const NamedType> tensors,
                                        Convention convention) {
  if (format == Format::kSafetensors)
    return SafetensorsPreamble(tensors, convention);
  if (tensors.size() == 1) return NpyPreamble(tensors.front().type);
  return absl::InvalidArgumentError("a .npy file holds exactly one tensor");
}

}  // namespace

absl::Status TensorWriter::Open() { return WithPath(file_.Open(path_)); }

absl::Status TensorWriter::Start(std::span<const NamedType> tensors,
                                 Convention convention) {
  expected_bytes_ = appended_bytes_ = 0;
  for (const NamedType& tensor : tensors)
    expected_bytes_ += tensor.type.byte_size();
  return WithPath(WritePreamble(tensors, convention));
}

absl::Status TensorWriter::Append(std::span<const std::byte> bytes) {
  appended_bytes_ += std::ssize(bytes);
  return WithPath(file_.Append(bytes));
}

absl::Status TensorWriter::Commit() {
  if (appended_bytes_ == expected_bytes_) return WithPath(file_.Commit());
  return WithPath(absl::DataLossError(
      absl::StrCat("the data takes ", expected_bytes_, " bytes, but ",
                   appended_bytes_, " came")));
}

absl::Status TensorWriter::WritePreamble(std::span<const NamedType> tensors,
                                         Convention convention) {
  GATHERD_ASSIGN_OR_RETURN(const std::string preamble,
                           PreambleFor(format_, tensors, convention));
  GATHERD_RETURN_IF_ERROR(file_.Rewind());
  return file_.Append(std::as_bytes(std::span(preamble)));
}

absl::Status TensorWriter::WithPath(const absl::Status& status) const {
  return status.ok() ? status : WithContext(path_, status);
}

}  // namespace gatherd
