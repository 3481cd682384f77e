#include "client/cli/commands.h"

#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "base/status.h"
#include "base/text_file.h"
#include "client/cli/load/load.h"
#include "client/cli/operands.h"
#include "client/cpp/progress.h"
#include "files/tensor_file.h"

namespace gatherd::cli {
namespace {

constexpr std::chrono::seconds kHealthTimeout{5};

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
  if (arguments == Arguments::kDiagonal)
    return data.Apply(flags.op, flags.diagonal, options);
  GATHERD_ASSIGN_OR_RETURN(Expr index, ParseIndex(client, flags.key));
  return data.Apply(flags.op, flags.dim, std::move(index), options);
}

absl::Status Compute(const Client& client, const Flags& flags,
                     Printer& printer) {
  GATHERD_ASSIGN_OR_RETURN(const Expr expr, Express(client, flags));
  GATHERD_ASSIGN_OR_RETURN(const Tensor result, client.Run(expr));
  if (flags.output.empty()) {
    printer.Values(result);
    return absl::OkStatus();
  }
  GATHERD_RETURN_IF_ERROR(WriteTensorFile(
      flags.output, {flags.name.empty() ? "result" : flags.name, result}));
  if (flags.output != "/dev/stdout") printer.Written(result.type, flags.output);
  return absl::OkStatus();
}

absl::Status Put(const Client& client, const Flags& flags, Printer& printer) {
  // The server would keep an unnamed tensor only until this process ends.
  if (flags.name.empty()) return absl::InvalidArgumentError("NAME is empty");
  if (HasTensorSuffix(flags.name)) {
    return absl::InvalidArgumentError(
        absl::StrCat("NAME is ", Quote(flags.name),
                     ", which would be taken for a file; the "
                     "order is put NAME DATA"));
  }
  PutOptions options{flags.name, flags.device};
  GATHERD_ASSIGN_OR_RETURN(
      const Expr data, OpenOperand(client, flags.data, &options.convention));
  GATHERD_ASSIGN_OR_RETURN(const RemoteTensor stored,
                           client.Put(data, options));
  printer.Stored(stored);
  return absl::OkStatus();
}

bool MovesTensors(Command command) {
  return command != Command::kDevices && command != Command::kList &&
         command != Command::kDrop;
}

absl::Status RunOn(const Client& client, const Flags& flags, Printer& printer) {
  switch (flags.command) {
    case Command::kDevices: {
      GATHERD_ASSIGN_OR_RETURN(const auto devices, client.Devices());
      printer.Devices(devices);
      return absl::OkStatus();
    }
    case Command::kList: {
      GATHERD_ASSIGN_OR_RETURN(const auto tensors, client.Tensors());
      printer.Tensors(tensors);
      return absl::OkStatus();
    }
    case Command::kDrop:
      GATHERD_RETURN_IF_ERROR(client.Drop(flags.name));
      printer.Dropped(flags.name);
      return absl::OkStatus();
    case Command::kPut:
      return Put(client, flags, printer);
    default:
      return Compute(client, flags, printer);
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
  options.shared_memory &= MovesTensors(flags.command);
  // Never destroyed: with its last channel gRPC stops a thread pool, and Abseil
  // sleeps for 3 ms to calibrate a clock.
  const auto& client =
      *new absl::StatusOr<Client>(Client::Connect(flags.address, options));
  return client.ok() ? RunOn(*client, flags, printer) : client.status();
}

}  // namespace gatherd::cli
