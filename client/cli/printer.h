#ifndef GATHERD_CLIENT_CLI_PRINTER_H_
#define GATHERD_CLIENT_CLI_PRINTER_H_

#include <memory>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "client/cli/load/results.h"
#include "client/cpp/client.h"
#include "files/safetensors.h"

namespace gatherd::cli {

// Says what a command found, on stdout, or why it failed, on stderr.
class Printer {
 public:
  virtual ~Printer() = default;

  virtual void Devices(std::span<const DeviceInfo> devices) = 0;
  virtual void Shards(std::span<const ShardInfo> shards) = 0;
  virtual void Tensors(std::span<const RemoteTensor> tensors) = 0;
  virtual void Stored(const RemoteTensor& tensor) = 0;
  virtual void Dropped(const std::string& name) = 0;
  virtual void Updated(const std::string& name) = 0;
  virtual void Values(const Tensor& tensor) = 0;
  virtual void Written(const TensorType& type, const std::string& path) = 0;
  virtual void Saved(std::span<const NamedType> tensors,
                     const std::string& path) = 0;
  virtual void Health(bool serving) = 0;

  // The first is called whenever a load test has gained a stage.
  virtual void StageDone(const LoadResults& results) = 0;
  virtual void LoadDone(const LoadResults& results) = 0;

  virtual void Error(const absl::Status& status) = 0;
};

// For people.
std::unique_ptr<Printer> NewTextPrinter();

// One JSON value per command, in ASCII.
std::unique_ptr<Printer> NewJsonPrinter();

}  // namespace gatherd::cli

#endif  // GATHERD_CLIENT_CLI_PRINTER_H_
