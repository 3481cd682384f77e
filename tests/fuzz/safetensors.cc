// The .safetensors reader on any bytes, and against a plain JSON tree.

#include "files/safetensors.h"

#include <string>
#include <utility>
#include <vector>

#include "files/safetensors_header.h"
#include "nlohmann/json.hpp"
#include "tests/fuzz/memory_file.h"
#include "tests/fuzz/target.h"

namespace gatherd::fuzz {
namespace {

void CheckRoundTrip(const NamedTensor& named) {
  const MemoryFile copy;
  Require(copy.Write(named, Format::kSafetensors).ok());
  const NamedTensor again = copy.Read().value().at(0);
  Require(again.name == named.name && again.tensor.type == named.tensor.type &&
          BytesOf(again.tensor) == BytesOf(named.tensor));
}

void CheckHeader(const std::string& text) {
  const auto header = ParseSafetensorsHeader(text);
  if (!header.ok()) return;
  const auto& entries = header->entries;
  const int64_t size = entries.empty() ? 0 : entries.back().bytes.end;
  if (size > kMaxDataBytes) return;

  const std::string data = Pattern(size);
  const MemoryFile memory(LittleEndian(text.size(), 8) + text + data);
  const TensorFile file = TensorFile::Open(memory.path()).value();
  std::vector<FileEntry> supported = file.entries();
  const size_t skipped = std::erase_if(supported, [](const FileEntry& entry) {
    return !entry.unsupported.empty();
  });
  const std::vector<NamedTensor> tensors =
      file.Read(supported, MemoryPool(int64_t{1} << 30)).value();
  nlohmann::json tree = nlohmann::json::parse(text);
  tree.erase("__metadata__");
  Require(tensors.size() + skipped == tree.size());
  for (const auto& [name, tensor, convention] : tensors) {
    const nlohmann::json& entry = tree.at(name);
    const auto [begin, end] =
        entry.at("data_offsets").get<std::pair<size_t, size_t>>();
    Require(entry.at("shape") == nlohmann::json(tensor.shape()));
    Require(BytesOf(tensor) == data.substr(begin, end - begin));
  }
  if (!tensors.empty()) CheckRoundTrip(tensors.back());
}

}  // namespace
}  // namespace gatherd::fuzz

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string input(data, data + size);
  gatherd::fuzz::MemoryFile(input).Read().IgnoreError();
  gatherd::fuzz::CheckHeader(gatherd::fuzz::Braced(input));
  return 0;
}
