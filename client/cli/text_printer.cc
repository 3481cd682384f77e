#include <algorithm>
#include <iostream>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/cli/printer.h"
#include "client/cli/text.h"
#include "client/cli/values.h"

namespace gatherd::cli {
namespace {

using Row = std::vector<std::string>;

void PrintTable(std::vector<Row> rows) {
  std::vector<int> widths(rows.front().size());
  for (Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      row[i] = Printable(row[i]);
      widths[i] = std::max(widths[i], DisplayWidth(row[i]));
    }
  }
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i)
      line.append(row[i]).append(widths[i] - DisplayWidth(row[i]) + 2, ' ');
    std::cout << absl::StripTrailingAsciiWhitespace(line) << '\n';
  }
}

// Rows come one by one, so the headings decide the widths.
void PrintStageRow(const std::vector<Cell>& cells, std::string Cell::* part) {
  for (const Cell& cell : cells) {
    const int width = std::max(DisplayWidth(cell.heading), 7);
    std::cout << absl::StrFormat(" %*s", width + 1, cell.*part);
  }
  std::cout << '\n' << std::flush;
}

std::string StateOf(const ShardInfo& shard) {
  if (!shard.error.empty()) return shard.error;
  return shard.own ? "this server" : "answers";
}

class TextPrinter final : public Printer {
 public:
  void Devices(std::span<const DeviceInfo> devices) override {
    std::vector<Row> rows{
        {"DEVICE", "HEALTH", "USED", "LIMIT", "RESTARTS", "LAST FAULT"}};
    for (const DeviceInfo& device : devices) {
      rows.push_back({device.name, device.health,
                      FormatBytes(device.memory_used),
                      FormatBytes(device.memory_limit),
                      FormatCount(device.restarts), device.last_fault});
    }
    PrintTable(std::move(rows));
  }

  void Shards(std::span<const ShardInfo> shards) override {
    if (shards.empty()) {
      std::cout << "the server has no shards: it was started without --shard\n";
      return;
    }
    std::vector<Row> states{{"SHARD", "ADDRESS", "CALLS", "FETCHED", "STATE"}};
    std::vector<Row> parts{{"SHARD", "TENSOR", "ROWS"}};
    for (size_t number = 0; number < shards.size(); ++number) {
      const ShardInfo& shard = shards[number];
      states.push_back({absl::StrCat(number), shard.address,
                        FormatCount(shard.calls), FormatBytes(shard.bytes),
                        StateOf(shard)});
      for (const auto& [tensor, begin, end] : shard.rows) {
        parts.push_back(
            {absl::StrCat(number), tensor, absl::StrCat(begin, ":", end)});
      }
    }
    PrintTable(std::move(states));
    std::cout << '\n';
    PrintTable(std::move(parts));
  }

  void Tensors(std::span<const RemoteTensor> tensors) override {
    std::vector<Row> rows{
        {"NAME", "DTYPE", "SHAPE", "SIZE", "DEVICE", "GENERATION"}};
    for (const RemoteTensor& tensor : tensors) {
      rows.push_back({tensor.name, std::string(NameOf(tensor.type.dtype)),
                      FormatShape(tensor.type.shape),
                      FormatBytes(tensor.type.byte_size()), tensor.device,
                      absl::StrCat(tensor.generation)});
    }
    PrintTable(std::move(rows));
  }

  void Stored(const RemoteTensor& tensor) override {
    std::cout << "stored " << Printable(tensor.name) << ": "
              << FormatType(tensor.type) << " on " << Printable(tensor.device)
              << '\n';
  }

  void Dropped(const std::string& name) override {
    std::cout << "dropped " << Printable(name) << '\n';
  }

  void Updated(const std::string& name) override {
    std::cout << "updated " << Printable(name) << '\n';
  }

  void Values(const Tensor& tensor) override {
    std::cout << FormatType(tensor.type) << '\n';
    PrintValues(tensor, std::cout);
    std::cout << '\n';
  }

  void Written(const TensorType& type, const std::string& path) override {
    std::cout << "wrote " << Printable(path) << ": " << FormatType(type)
              << '\n';
  }

  void Saved(std::span<const NamedType> tensors,
             const std::string& path) override {
    int64_t bytes = 0;
    for (const NamedType& tensor : tensors) bytes += tensor.type.byte_size();
    std::cout << "wrote " << Printable(path) << ": "
              << FormatCount(std::ssize(tensors))
              << (tensors.size() == 1 ? " tensor, " : " tensors, ")
              << FormatBytes(bytes) << '\n';
  }

  void Health(bool serving) override {
    std::cout << (serving ? "SERVING\n" : "NOT_SERVING\n");
  }

  void StageDone(const LoadResults& results) override {
    const std::vector<Cell> cells = results.Cells(results.stages.back());
    if (results.stages.size() == 1) {
      for (const Cell& setting : results.Settings()) {
        std::cout << absl::StrFormat("%-10s%s\n", setting.heading,
                                     Printable(setting.text));
      }
      std::cout << '\n';
      PrintStageRow(cells, &Cell::heading);
    }
    PrintStageRow(cells, &Cell::text);
  }

  void LoadDone(const LoadResults& results) override {
    for (const std::string& failure : results.Failures())
      std::cout << "FAILED " << Printable(failure) << '\n';
  }

  void Error(const absl::Status& status) override {
    std::cerr << "gatherctl: " << Printable(FormatError(status)) << '\n';
  }
};

}  // namespace

std::unique_ptr<Printer> NewTextPrinter() {
  return std::make_unique<TextPrinter>();
}

}  // namespace gatherd::cli
