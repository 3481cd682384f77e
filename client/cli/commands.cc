#include "client/cli/commands.h"

#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <ranges>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text_file.h"
#include "client/cli/download.h"
#include "client/cli/load/load.h"
#include "client/cli/operands.h"
#include "client/cli/put.h"
#include "client/cpp/progress.h"
#include "files/name_patterns.h"

namespace gatherd::cli {
namespace {

constexpr std::chrono::seconds kHealthTimeout{5};

// As an output, it leaves no room for a report.
constexpr absl::string_view kStdout = "/dev/stdout";

absl::StatusOr<std::string> ReadToken(const std::string& path) {
  if (path.empty()) {
    const char* token = std::getenv("GATHERD_TOKEN");
    return token == nullptr ? "" : token;
  }
  const absl::StatusOr<std::string> text = ReadTextFile(path);
  if (!text.ok()) {
    return absl::Status(text.status().code(),
                        absl::StrCat("--token-file ", text.status().message()));
  }
  // The server's file may hold several, while one is being rotated.
  const absl::string_view tokens = absl::StripLeadingAsciiWhitespace(*text);
  if (!tokens.empty()) return std::string(tokens.substr(0, tokens.find('\n')));
  return absl::InvalidArgumentError("--token-file " + path + " holds no token");
}

// Finds a mistyped folder now, rather than after a long transfer or test.
absl::Status CheckFolderOf(const std::string& path) {
  const std::string folder = std::filesystem::path(path).parent_path();
  if (folder.empty() || access((folder + "/.").c_str(), X_OK) == 0)
    return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot write " + path);
}

absl::Status CheckHealth(const Flags& flags, ClientOptions options,
                         Printer& printer) {
  options.timeout = options.timeout.value_or(kHealthTimeout);
  GATHERD_ASSIGN_OR_RETURN(
      const bool serving,
      Client::IsServing(flags.address, options, flags.device));
  printer.Health(serving);
  if (serving) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(
      flags.device.empty() ? "the server" : flags.device, " is not serving"));
}

// What get or an op asks for.
absl::StatusOr<Expr> Express(const Client& client, const Flags& flags) {
  if (flags.command == Command::kGet) return client.Open(flags.name);
  GATHERD_ASSIGN_OR_RETURN(const Expr data, OpenOperand(client, flags.data));
  const OpOptions options{.device = flags.device};
  const Arguments arguments = InfoOf(flags.op).arguments;
  if (arguments == Arguments::kKey) {
    GATHERD_ASSIGN_OR_RETURN(Key key, ParseKey(client, flags.key));
    return data.Index(std::move(key), options);
  }
  if (arguments == Arguments::kBags) {
    GATHERD_ASSIGN_OR_RETURN(const Bags bags,
                             ParseBags(client, flags.bags, data.dtype()));
    return data.EmbeddingBag(bags, options);
  }
  if (arguments == Arguments::kDiagonal)
    return data.Apply(flags.op, flags.diagonal, options);
  GATHERD_ASSIGN_OR_RETURN(Expr index, ParseIndex(client, flags.key));
  return data.Apply(flags.op, flags.dim, std::move(index), options);
}

absl::Status Print(const Client& client, const Flags& flags, Printer& printer) {
  GATHERD_ASSIGN_OR_RETURN(const Expr expr, Express(client, flags));
  GATHERD_ASSIGN_OR_RETURN(const Tensor result, client.Run(expr));
  printer.Values(result);
  return absl::OkStatus();
}

absl::Status WriteOutput(const Client& client, const Flags& flags,
                         Printer& printer) {
  Download download{flags.output, flags.output.ends_with(".safetensors")
                                      ? Format::kSafetensors
                                      : Format::kNpy};
  if (flags.command == Command::kGet) {
    GATHERD_ASSIGN_OR_RETURN(RemoteTensor tensor, client.Open(flags.name));
    AddResidents({std::move(tensor)}, download);
  } else {
    GATHERD_ASSIGN_OR_RETURN(Expr expr, Express(client, flags));
    download.names = {"result"};
    download.exprs = {std::move(expr)};
  }
  GATHERD_ASSIGN_OR_RETURN(const auto written, RunDownload(client, download));
  if (flags.output != kStdout)
    printer.Written(written.front().type, flags.output);
  return absl::OkStatus();
}

// All the named ones, if there are no `names`.
absl::StatusOr<std::vector<RemoteTensor>> OpenAll(
    const Client& client, const std::vector<std::string>& names) {
  if (names.empty()) return client.Tensors();
  std::vector<RemoteTensor> tensors;
  for (const std::string& name : std::set(names.begin(), names.end())) {
    GATHERD_ASSIGN_OR_RETURN(tensors.emplace_back(), client.Open(name));
  }
  return tensors;
}

absl::Status Save(const Client& client, const Flags& flags, Printer& printer) {
  if (!flags.output.ends_with(".safetensors") && flags.output != kStdout) {
    return absl::InvalidArgumentError(
        absl::StrCat("FILE is ", Quote(flags.output),
                     ", but must end in .safetensors or be /dev/stdout; the "
                     "order is save FILE NAME..."));
  }
  GATHERD_ASSIGN_OR_RETURN(auto tensors, OpenAll(client, flags.names));
  // After a restart, an empty file would replace the only copy.
  if (tensors.empty())
    return absl::NotFoundError("the server has no named tensors to save");
  Download download{flags.output, Format::kSafetensors};
  AddResidents(std::move(tensors), download);
  GATHERD_ASSIGN_OR_RETURN(const auto saved, RunDownload(client, download));
  if (flags.output != kStdout) printer.Saved(saved, flags.output);
  return absl::OkStatus();
}

// What assign or index-add asks for.
absl::StatusOr<Write> ExpressWrite(const Client& client, const Flags& flags) {
  GATHERD_ASSIGN_OR_RETURN(const RemoteTensor target, client.Open(flags.name));
  GATHERD_ASSIGN_OR_RETURN(const Expr values,
                           ParseValues(client, flags.data, target.type.dtype));
  if (flags.command == Command::kAssign) {
    GATHERD_ASSIGN_OR_RETURN(Key key, ParseKey(client, flags.key));
    return Write::Assign(target, std::move(key), values);
  }
  GATHERD_ASSIGN_OR_RETURN(Expr index, ParseIndex(client, flags.key));
  return Write::IndexAdd(target, flags.dim, std::move(index), values,
                         flags.alpha);
}

absl::Status Update(const Client& client, const Flags& flags,
                    Printer& printer) {
  GATHERD_ASSIGN_OR_RETURN(Write write, ExpressWrite(client, flags));
  GATHERD_RETURN_IF_ERROR(
      client.Transact({.writes = {std::move(write)}}).status());
  printer.Updated(flags.name);
  return absl::OkStatus();
}

absl::Status List(const Client& client, const Flags& flags, Printer& printer) {
  GATHERD_ASSIGN_OR_RETURN(auto tensors, client.Tensors());
  const auto names = std::ranges::to<std::vector>(
      std::views::transform(tensors, &RemoteTensor::name));
  for (const std::string& pattern : flags.patterns)
    GATHERD_RETURN_IF_ERROR(CheckMatchesAny(pattern, names));
  std::erase_if(tensors, [&](const RemoteTensor& tensor) {
    return !IsChosen(flags.patterns, tensor.name);
  });
  printer.Tensors(tensors);
  return absl::OkStatus();
}

absl::Status CheckShards(const Client& client, Printer& printer) {
  GATHERD_ASSIGN_OR_RETURN(const auto shards, client.Shards());
  printer.Shards(shards);
  std::vector<size_t> faulty;
  for (size_t number = 0; number < shards.size(); ++number) {
    if (!shards[number].error.empty()) faulty.push_back(number);
  }
  if (faulty.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      "the server cannot read from ", faulty.size() == 1 ? "shard " : "shards ",
      absl::StrJoin(faulty, ", ")));
}

// A result that goes to a file is streamed, which takes no shared memory.
bool GainsFromSharedMemory(const Flags& flags) {
  return flags.command != Command::kDevices &&
         flags.command != Command::kShards && flags.command != Command::kList &&
         flags.command != Command::kDrop && flags.output.empty();
}

absl::Status RunOn(const Client& client, const Flags& flags, Printer& printer) {
  switch (flags.command) {
    case Command::kDevices: {
      GATHERD_ASSIGN_OR_RETURN(const auto devices, client.Devices());
      printer.Devices(devices);
      return absl::OkStatus();
    }
    case Command::kShards:
      return CheckShards(client, printer);
    case Command::kList:
      return List(client, flags, printer);
    case Command::kDrop:
      GATHERD_RETURN_IF_ERROR(client.Drop(flags.name));
      printer.Dropped(flags.name);
      return absl::OkStatus();
    case Command::kPut:
      return Put(client, flags, printer);
    case Command::kAssign:
    case Command::kIndexAdd:
      return Update(client, flags, printer);
    case Command::kSave:
      return Save(client, flags, printer);
    default:
      return flags.output.empty() ? Print(client, flags, printer)
                                  : WriteOutput(client, flags, printer);
  }
}

}  // namespace

absl::Status RunCommand(const Flags& flags, Printer& printer) {
  ClientOptions options = flags.client;
  if (flags.command == Command::kHealth)
    return CheckHealth(flags, options, printer);

  GATHERD_RETURN_IF_ERROR(CheckFolderOf(flags.output));
  GATHERD_RETURN_IF_ERROR(CheckFolderOf(flags.load.report));
  GATHERD_ASSIGN_OR_RETURN(options.token, ReadToken(flags.token_file));
  options.progress = TerminalProgress();
  if (flags.command == Command::kLoad)
    return RunLoad(flags.address, options, flags.load, printer);
  // Shared memory takes a second connection, and with TLS a second handshake.
  options.shared_memory &= GainsFromSharedMemory(flags);
  // Never destroyed: with its last channel gRPC stops a thread pool, and Abseil
  // sleeps for 3 ms to calibrate a clock.
  const auto& client =
      *new absl::StatusOr<Client>(Client::Connect(flags.address, options));
  return client.ok() ? RunOn(*client, flags, printer) : client.status();
}

}  // namespace gatherd::cli
