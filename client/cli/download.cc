#include "client/cli/download.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <span>
#include <utility>

#include "base/status.h"
#include "files/tensor_writer.h"

namespace gatherd::cli {
namespace {

class FileStream final : public ResultStream {
 public:
  explicit FileStream(const Download& download)
      : download_(download), writer_(download.path, download.format) {}

  absl::StatusOr<std::vector<NamedType>> Run(const Client& client) && {
    GATHERD_RETURN_IF_ERROR(writer_.Open());
    GATHERD_RETURN_IF_ERROR(client.Stream(download_.exprs, *this));
    GATHERD_RETURN_IF_ERROR(writer_.Commit());
    return std::move(tensors_);
  }

  // A handle's own type would be out of date if its tensor has been replaced.
  absl::Status Start(std::span<const TensorType> types) override {
    tensors_.clear();
    for (const auto& [name, type] : std::views::zip(download_.names, types))
      tensors_.push_back({name, type});
    return writer_.Start(tensors_, download_.convention);
  }

  absl::Status Append(std::span<const std::byte> bytes) override {
    return writer_.Append(bytes);
  }

 private:
  const Download& download_;
  TensorWriter writer_;
  std::vector<NamedType> tensors_;
};

}  // namespace

void AddResidents(std::vector<RemoteTensor> tensors, Download& download) {
  // The format has no padding, so only this order aligns every element.
  std::ranges::stable_sort(
      tensors, std::greater(),
      [](const RemoteTensor& tensor) { return WidthOf(tensor.type.dtype); });
  download.convention = Convention::kTorch;
  for (RemoteTensor& tensor : tensors) {
    if (tensor.convention != Convention::kTorch)
      download.convention = Convention::kNumpy;
    download.names.push_back(tensor.name);
    download.exprs.emplace_back(std::move(tensor));
  }
}

absl::StatusOr<std::vector<NamedType>> RunDownload(const Client& client,
                                                   const Download& download) {
  return FileStream(download).Run(client);
}

}  // namespace gatherd::cli
