#include "server/flags.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <limits>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/host_limits.h"
#include "base/status.h"
#include "kernels/tensor/op.h"

namespace gatherd {
namespace {

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kAny = std::numeric_limits<int64_t>::max();

// The bytes in "4096", "500MB" or "1.5 GiB", or NaN. CLI11's AsSizeValue takes
// no fractions.
double ParseSize(const std::string& text) {
  constexpr absl::string_view kPrefixes = "kmgtpe";
  const std::string lower = absl::AsciiStrToLower(text);
  absl::string_view rest = absl::StripAsciiWhitespace(lower);
  absl::ConsumeSuffix(&rest, "b");
  double unit = 1;
  for (size_t n = 0; n < kPrefixes.size() && unit == 1; ++n) {
    const std::string prefix(1, kPrefixes[n]);
    if (absl::ConsumeSuffix(&rest, prefix + "i")) {
      unit = std::pow(1024, n + 1);
    } else if (absl::ConsumeSuffix(&rest, prefix)) {
      unit = std::pow(1000, n + 1);
    }
  }
  double count = 0;
  return absl::SimpleAtod(rest, &count) ? std::round(count * unit) : NAN;
}

// Adds options under one heading of the help.
class Section {
 public:
  Section(CLI::App& app, const char* title) : app_(app), title_(title) {}

  CLI::Option* Add(const char* name, const char* type, auto& value,
                   const char* help) const {
    return app_.add_option(name, value, help)->type_name(type)->group(title_);
  }

  void Flag(const char* name, bool& value, const char* help) const {
    app_.add_flag(name, value, help)->group(title_);
  }

  void Count(const char* name, int64_t& count, const char* help,
             int64_t most = kAny) const {
    Add(name, "N", count, help)
        ->check(CLI::Range(int64_t{1}, most).description(""))
        ->capture_default_str();
  }

  void Size(const char* name, int64_t& bytes, const char* help,
            const char* least = "1B", const char* most = "8EiB") const {
    const auto set = [=, &bytes](const std::string& text) {
      const double size = ParseSize(text);
      if (std::isnan(size) || size < ParseSize(least) ||
          size > ParseSize(most)) {
        throw CLI::ValidationError(
            name, absl::StrCat(Quote(text), " is not a size from ", least,
                               " to ", most));
      }
      bytes = size < 0x1p63 ? static_cast<int64_t>(size) : kAny;
    };
    app_.add_option_function<std::string>(name, set, help)
        ->type_name("SIZE")
        ->group(title_);
  }

  void Seconds(const char* name, std::chrono::milliseconds& time,
               const char* help, double least = 0.001) const {
    const auto set = [&time](const double& seconds) {
      time = std::chrono::milliseconds(std::llround(1000 * seconds));
    };
    app_.add_option_function<double>(name, set, help)
        ->check(CLI::Range(least, 86'400.0).description(""))
        ->type_name("SECONDS")
        ->default_str(absl::StrCat(time.count() / 1000))
        ->group(title_);
  }

 private:
  CLI::App& app_;
  const char* title_;
};

void AddAccess(const Section& section, ServerOptions& server) {
  section
      .Add("--listen", "ADDRESS", server.listen,
           "HOST:PORT or unix:PATH; repeatable; port 0 picks a free one")
      ->default_str(server.listen.front());
  section.Add("--socket-group", "GROUP", server.socket_group,
              "Let this group open the Unix sockets");
  section.Add("--tls-cert", "FILE", server.tls.certificate,
              "The PEM certificate chain for TCP addresses");
  section.Add("--tls-key", "FILE", server.tls.key, "Its private key");
  section.Add("--tls-client-ca", "FILE", server.tls.client_ca,
              "Demand client certificates from this authority");
  section.Add(
      "--token-file", "FILE", server.write_tokens.file,
      "Tokens that may do anything, one on each line; or set GATHERD_TOKEN");
  section.Add("--read-token-file", "FILE", server.read_tokens.file,
              "Tokens that may only read; or set GATHERD_READ_TOKEN");
  section.Flag("--insecure", server.insecure,
               "Serve other users without a token, and other machines without "
               "both TLS and authentication");
}

void AddLimits(const Section& section, Flags& flags) {
  Limits& limits = flags.limits;
  section
      .Add("--threads", "N", limits.threads,
           "The cores to use (default: those of the affinity mask, or the "
           "cgroup's CPU quota)")
      ->check(CLI::Range(1, 4096).description(""));
  section.Size("--memory-limit", limits.memory,
               "Host memory for tensors and requests, such as 8GiB (default: "
               "3/4 of the cgroup's or the machine's)");
  section.Size("--shared-memory-limit", limits.shared_memory,
               "The part of that to share with clients on this host; each gets "
               "up to 1/4 (default: 1/4 of --memory-limit)");
  section.Size("--device-memory-limit", flags.device_memory_limit,
               "Memory on each GPU or NPU (default: most of it)");
  section.Size("--max-result-size", limits.result_size,
               "The results of a request (default: 128GiB)");
  section.Size("--max-message-size", flags.server.max_message_size,
               "One gRPC message (default: 1/64 of --memory-limit, within "
               "16MiB to 256MiB)",
               "4MiB", "2047MiB");
  section.Count("--max-streams", flags.server.max_streams, "Open gRPC calls");
  section.Count("--max-tensors", limits.tensors, "Resident tensors");
  section.Count("--max-name-size", limits.name_size,
                "Bytes in a tensor's name");
  section.Count("--max-rank", limits.rank, "Dims of a tensor", kMaxRank);
  section.Count("--max-key-items", limits.key_items, "Items in a key");
  section.Count("--max-inputs", limits.inputs, "Inputs of a request");
  section.Count("--max-steps", limits.steps, "Steps and writes of a request");
  section.Count("--max-outputs", limits.outputs, "Outputs of a request");
  section.Seconds(
      "--stall-timeout", flags.server.stall_timeout,
      "Cancel a request whose client neither sends nor reads for this long");
  section.Seconds("--lease-grace", flags.server.lease_grace,
                  "Keep a client's unnamed tensors for this long after its "
                  "connection breaks");
}

void AddOperation(const Section& section, Flags& flags) {
  section.Add("--load", "PATH", flags.files.load,
              "Serve a .npy or .safetensors file, or a folder of them, from "
              "memory; repeatable; SIGHUP reloads");
  section.Add("--load-device", "DEVICE", flags.files.device,
              "Where to keep those tensors (default: cpu)");
  section.Add("--map", "PATH", flags.files.map,
              "Like --load, but read-only and from the file in place, which "
              "may be larger than memory");
  section
      .Add("--only", "PATTERN", flags.files.only,
           "Of their tensors, serve those whose names match this glob; "
           "repeatable")
      ->allow_extra_args(false);  // Or "[ab]" would be taken for a list.
  section.Add("--data-dir", "DIR", flags.data_dir,
              "Keep named tensors and writes in this folder, so that they "
              "survive a crash");
  section.Flag(
      "--replica", flags.server.replica,
      "Be one of several alike: refuse to store, write or drop tensors");
  section.Add("--metrics-listen", "HOST:PORT", flags.server.metrics_listen,
              "Serve Prometheus metrics here, at /metrics");
  section
      .Add("--log-level", "LEVEL", flags.log_level,
           "debug logs every request, and info those that fail")
      ->check(CLI::IsMember({"debug", "info", "warn", "error"}))
      ->capture_default_str();
  section.Seconds("--drain-timeout", flags.server.drain_timeout,
                  "How long SIGTERM waits for the requests in hand", 0);
  section.Add("--owner", "PID", flags.owner, "Stop when this process ends");
}

void AddShards(const Section& section, Flags& flags) {
  ShardOptions& shards = flags.server.shards;
  section.Add("--shard", "I", shards.own,
              "Keep only this part of each large tensor's rows, counting from "
              "0, and fetch the rest from the other shards");
  section
      .Add("--shard-address", "ADDRESS", shards.addresses,
           "Where a shard's replicas are; once for each shard, in order")
      ->allow_extra_args(false);
  section.Size("--shard-above", flags.files.shard_above,
               "Keep tensors of up to this size whole (default: 1MiB)", "0B");
  section.Add("--shard-version", "ID", flags.files.shard_version,
              "Stands in for the files' times, where each machine has a copy");
  section.Add(
      "--shard-token-file", "FILE", shards.token_file,
      "The shards' own tokens: it presents the first, and all may read");
  section.Add("--shard-tls-ca", "FILE", shards.tls_ca,
              "Who has signed the other shards' certificates (default: the "
              "system's roots)");
  section.Add("--shard-tls-name", "NAME", shards.tls_name,
              "The name in those (default: that in their address)");
}

std::string Environment(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value == nullptr ? "" : value;
}

// Some versions of CLI11's own envname() ignore a value that is not valid.
void ReadEnvironment(CLI::App& app) {
  const auto is_setting = [&](CLI::Option* option) {
    return option != app.get_help_ptr() && option != app.get_version_ptr();
  };
  for (CLI::Option* option : app.get_options(is_setting)) {
    const std::string name =
        "GATHERD_" + absl::AsciiStrToUpper(absl::StrReplaceAll(
                         option->get_lnames().front(), {{"-", "_"}}));
    const std::string value = Environment(name);
    if (value.empty() || !option->empty()) continue;
    if (name == "GATHERD_SHARD_ADDRESS") {  // One may have commas.
      option->add_result(std::vector<std::string>(
          absl::StrSplit(value, absl::ByAnyChar(" \n"), absl::SkipEmpty())));
    } else if (option->get_items_expected_max() > 1) {
      option->add_result(std::vector<std::string>(absl::StrSplit(value, ',')));
    } else {
      option->add_result(value);
    }
    try {
      option->run_callback();
    } catch (const CLI::ParseError& error) {
      throw CLI::ValidationError(name, error.what());
    }
  }
}

void CheckTlsFiles(const TlsFiles& tls) {
  if (tls.certificate.empty() != tls.key.empty())
    throw CLI::ValidationError("--tls-cert and --tls-key need each other");
  if (tls.certificate.empty() && !tls.client_ca.empty())
    throw CLI::ValidationError("--tls-client-ca needs --tls-cert");
}

void CheckFileFlags(const LoaderOptions& files) {
  if (!files.load.empty()) return;
  if (files.map.empty() && !files.only.empty())
    throw CLI::ValidationError("--only needs --load or --map");
  if (!files.map.empty() && !files.device.empty() && files.device != "cpu") {
    throw CLI::ValidationError(
        "--load-device needs --load, since --map leaves tensors in their "
        "files");
  }
}

void CheckShardFlags(const CLI::App& app, const Flags& flags) {
  const ShardOptions& shards = flags.server.shards;
  for (const CLI::Option* option : app.get_options()) {
    const std::string name = option->get_name();
    if (name.starts_with("--shard-") && !option->empty() && !shards.own)
      throw CLI::RequiresError(name, "--shard");
    if (name.starts_with("--shard-tls") && !option->empty() &&
        flags.server.tls.certificate.empty())
      throw CLI::RequiresError(name, "--tls-cert");
  }
  if (!shards.own) return;
  if (*shards.own < 0 || *shards.own >= std::ssize(shards.addresses)) {
    throw CLI::ValidationError(absl::StrCat(
        "--shard is ", *shards.own, " and counts from 0, but ",
        shards.addresses.size(),
        " shards have a --shard-address; give one for each, this one too"));
  }
  for (const std::string& address : shards.addresses) {
    int port = 0;
    if (address.starts_with("unix:") ||
        (address.contains(':') &&
         absl::SimpleAtoi(address.substr(address.rfind(':') + 1), &port)))
      continue;
    throw CLI::ValidationError("--shard-address",
                               Quote(address) + " must end with a port");
  }
  if (!std::ranges::all_of(flags.files.shard_version, absl::ascii_isprint))
    throw CLI::ValidationError("--shard-version must be printable ASCII");
  if (flags.files.load.empty() && flags.files.map.empty())
    throw CLI::ValidationError("--shard needs --load or --map");
  if (!flags.data_dir.empty())
    throw CLI::ExcludesError("--shard", "--data-dir");
  if (!flags.files.device.empty() && flags.files.device != "cpu")
    throw CLI::ExcludesError("--shard", "--load-device");
}

// Those that were built and installed beside this program.
std::vector<std::string> InstalledWorkers() {
  const std::filesystem::path folder =
      std::filesystem::read_symlink("/proc/self/exe").parent_path();
  std::vector<std::string> workers;
  for (const char* name : {"gatherd-cuda-worker", "gatherd-ascend-worker"}) {
    if (exists(folder / name)) workers.push_back(folder / name);
  }
  return workers;
}

}  // namespace

std::optional<int> ParseFlags(int argc, char** argv, Flags& flags) {
  CLI::App app("Runs " + ListOps() + " for its clients, over gRPC.", "gatherd");
  app.footer(
      "Each flag has an environment variable: GATHERD_MEMORY_LIMIT for "
      "--memory-limit, and so on.");
  app.set_version_flag("--version", "gatherd " GATHERD_VERSION);
  AddAccess({app, "Access"}, flags.server);
  AddOperation({app, "Operation"}, flags);
  AddShards({app, "Shards"}, flags);
  AddLimits({app, "Limits"}, flags);
  const Section devices(app, "Devices");
  bool cpu_only = false;
  devices.Flag("--cpu-only", cpu_only, "Leave GPUs and NPUs alone");
  devices.Add(
      "--worker", "PROGRAM", flags.workers,
      "Serve this program's devices, not the installed workers'; repeatable");
  devices.Seconds("--device-timeout", flags.device_timeout,
                  "Replace a worker that does not answer for this long");
  try {
    app.parse(argc, argv);
    ReadEnvironment(app);
    CheckTlsFiles(flags.server.tls);
    CheckFileFlags(flags.files);
    CheckShardFlags(app, flags);
    if (flags.server.replica && !flags.data_dir.empty())
      throw CLI::ExcludesError("--replica", "--data-dir");
    if (cpu_only && !flags.workers.empty())
      throw CLI::ExcludesError("--cpu-only", "--worker");
  } catch (const CLI::ParseError& error) {
    return app.exit(error);
  }
  flags.server.write_tokens.token = Environment("GATHERD_TOKEN");
  flags.server.read_tokens.token = Environment("GATHERD_READ_TOKEN");

  Limits& limits = flags.limits;
  if (app.count("--threads") == 0) limits.threads = HostCores();
  // Long enough for a stalled client's memory to be freed.
  limits.memory_wait = 2 * flags.server.stall_timeout;
  if (limits.memory == 0) limits.memory = HostMemory() / 4 * 3;
  if (limits.shared_memory == 0) limits.shared_memory = limits.memory / 4;
  if (app.count("--max-message-size") == 0)
    flags.server.max_message_size =
        std::clamp(limits.memory / 64, 16 * kMiB, 256 * kMiB);
  if (flags.workers.empty() && !cpu_only) flags.workers = InstalledWorkers();
  return std::nullopt;
}

}  // namespace gatherd
