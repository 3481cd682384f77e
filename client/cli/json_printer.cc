#include <iostream>

#include "base/status.h"
#include "client/cli/printer.h"
#include "client/cli/values.h"
#include "nlohmann/json.hpp"

namespace gatherd::cli {
namespace {

using Json = nlohmann::ordered_json;

// ASCII without control characters is safe on any terminal.
std::string Dump(const Json& json) {
  return json.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/true,
                   Json::error_handler_t::replace);
}

void Print(const Json& json) { std::cout << Dump(json) << '\n'; }

Json ToJson(const TensorType& type) {
  return {{"dtype", std::string(NameOf(type.dtype))}, {"shape", type.shape}};
}

Json ToJson(const NamedType& tensor) {
  Json json = {{"name", tensor.name}};
  json.update(ToJson(tensor.type));
  json["bytes"] = tensor.type.byte_size();
  return json;
}

Json ToJson(const RemoteTensor& tensor) {
  Json json = ToJson(NamedType{tensor.name, tensor.type});
  json.update({{"device", tensor.device}, {"generation", tensor.generation}});
  return json;
}

Json ToJson(const DeviceInfo& device) {
  return {{"name", device.name},
          {"health", device.health},
          {"memory_used", device.memory_used},
          {"memory_limit", device.memory_limit},
          {"restarts", device.restarts},
          {"last_fault", device.last_fault},
          {"bytes_uploaded", device.bytes_uploaded},
          {"bytes_downloaded", device.bytes_downloaded},
          {"bytes_allocated", device.bytes_allocated},
          {"uuid", device.uuid}};
}

Json ToJson(size_t number, const ShardInfo& shard) {
  Json rows = Json::array();
  for (const auto& [tensor, begin, end] : shard.rows)
    rows.push_back({{"tensor", tensor}, {"begin", begin}, {"end", end}});
  return {{"shard", number},         {"address", shard.address},
          {"own", shard.own},        {"error", shard.error},
          {"rows", std::move(rows)}, {"calls", shard.calls},
          {"bytes", shard.bytes}};
}

Json ToJson(const Histogram& latency) {
  Json json;
  if (latency.count() == 0) return json;
  for (const auto& [name, share] : kPercentiles)
    json[name] = latency.Milliseconds(share);
  json["max"] = latency.Milliseconds(1);
  return json;
}

Json ToJson(const Stage& stage) {
  const Tally& tally = stage.tally;
  return {{"concurrency", stage.pace.concurrency},
          {"rate", stage.pace.rate ? Json(*stage.pace.rate) : Json()},
          {"seconds", stage.seconds},
          {"requests_per_second", stage.Throughput()},
          {"bytes_per_second", stage.Bandwidth()},
          {"latency_ms", ToJson(tally.latency)},
          {"writes", tally.write_latency.count()},
          {"writes_per_second", stage.WriteThroughput()},
          {"write_latency_ms", ToJson(tally.write_latency)},
          {"correct", tally.correct},
          {"refused", tally.refused},
          {"wrong", tally.wrong.count},
          {"errors", tally.errors.count},
          {"unsent", tally.unsent}};
}

template <typename T>
Json ToJson(std::span<const T> items) {
  Json json = Json::array();
  for (const T& item : items) json.push_back(ToJson(item));
  return json;
}

class JsonPrinter final : public Printer {
 public:
  void Devices(std::span<const DeviceInfo> devices) override {
    Print(ToJson(devices));
  }

  void Shards(std::span<const ShardInfo> shards) override {
    Json json = Json::array();
    for (size_t number = 0; number < shards.size(); ++number)
      json.push_back(ToJson(number, shards[number]));
    Print(json);
  }

  void Tensors(std::span<const RemoteTensor> tensors) override {
    Print(ToJson(tensors));
  }

  void Stored(const RemoteTensor& tensor) override { Print(ToJson(tensor)); }

  void Dropped(const std::string& name) override { Print({{"dropped", name}}); }

  void Updated(const std::string& name) override { Print({{"updated", name}}); }

  // The values are streamed, since a tree of them could be huge.
  void Values(const Tensor& tensor) override {
    std::string start = Dump(ToJson(tensor.type));
    start.back() = ',';
    std::cout << start << R"("values":)";
    PrintJsonValues(tensor, std::cout);
    std::cout << "}\n";
  }

  void Written(const TensorType& type, const std::string& path) override {
    Json json = ToJson(type);
    json["file"] = path;
    Print(json);
  }

  void Saved(std::span<const NamedType> tensors,
             const std::string& path) override {
    Print({{"file", path}, {"tensors", ToJson(tensors)}});
  }

  void Health(bool serving) override { Print({{"serving", serving}}); }

  void StageDone(const LoadResults& /*results*/) override {}

  void LoadDone(const LoadResults& results) override {
    const std::vector<std::string> failures = results.Failures();
    Print({{"address", results.address},
           {"shared_memory", results.shared_memory},
           {"connections", results.options.connections},
           {"table", ToJson(results.table)},
           {"stages", ToJson(std::span(results.stages))},
           {"interrupted", results.interrupted},
           {"passed", failures.empty() && !results.interrupted},
           {"failures", failures}});
  }

  void Error(const absl::Status& status) override {
    Json error = {{"code", absl::StatusCodeToString(status.code())},
                  {"message", std::string(status.message())}};
    if (const std::string id = RequestIdOf(status); !id.empty())
      error["request_id"] = id;
    std::cerr << Dump({{"error", error}}) << '\n';
  }
};

}  // namespace

std::unique_ptr<Printer> NewJsonPrinter() {
  return std::make_unique<JsonPrinter>();
}

}  // namespace gatherd::cli
