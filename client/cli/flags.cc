#include "client/cli/flags.h"

#include <algorithm>
#include <cstdlib>
#include <span>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"

namespace gatherd::cli {
namespace {

// CLI11 may read "[a,b]" as two arguments, "[[11]]" as an escape for "[1]", and
// "-inf" or "-.5" as options. So arguments like those pass through it behind a
// character that none can contain.
constexpr char kGuard = '\0';

std::vector<std::string> GuardedAndReversed(std::span<char*> arguments) {
  std::vector<std::string> guarded(arguments.rbegin(), arguments.rend());
  for (std::string& argument : guarded) {
    if (argument.starts_with('[') || argument.starts_with("-inf") ||
        argument.starts_with("-."))
      argument.insert(0, 1, kGuard);
  }
  return guarded;
}

std::string Unguarded(const std::string& argument) {
  return argument.substr(argument.starts_with(kGuard) ? 1 : 0);
}

// `text` is a string, or an optional one.
CLI::Option* AddText(CLI::App& app, const std::string& name, auto& text,
                     const std::string& type, const std::string& help) {
  const auto store = [&text](const std::string& argument) {
    text = Unguarded(argument);
  };
  return app.add_option_function<std::string>(name, store, help)
      ->type_name(type)
      ->default_str(std::optional<std::string>(text).value_or(""));
}

void AddPositional(CLI::App& command, const std::string& name,
                   std::string& text, const std::string& help) {
  AddText(command, name, text, "", help)->required();
}

// Unlike CLI::Range, this refuses "nan".
CLI::Validator Within(double least, double most) {
  const auto check = [=](const std::string& text) {
    const double value = std::strtod(text.c_str(), nullptr);
    if (value >= least && value <= most) return std::string();
    std::ostringstream message;
    message << text << " is not between " << least << " and " << most;
    return message.str();
  };
  return {check, ""};
}

void AddConnectionOptions(CLI::App& app, Flags& flags, TlsOptions& tls) {
  AddText(app, "--address", flags.address, "ADDRESS",
          "HOST:PORT or unix:PATH, or replicas with commas between")
      ->envname("GATHERD_ADDRESS");
  AddText(app, "--token-file", flags.token_file, "FILE",
          "Holds the token (default: $GATHERD_TOKEN)");
  app.add_flag("--tls")->description(
      "Use TLS, as any of the next four options also does");
  AddText(app, "--tls-ca", tls.ca_file, "FILE",
          "Trust this authority, not the system's");
  CLI::Option* certificate = AddText(app, "--tls-cert", tls.cert_file, "FILE",
                                     "This client's certificate");
  CLI::Option* key = AddText(app, "--tls-key", tls.key_file, "FILE", "Its key");
  certificate->needs(key);
  key->needs(certificate);
  AddText(app, "--tls-server-name", tls.server_name, "NAME",
          "The name to expect in the server's certificate");
  app.add_option_function<double>(
         "--timeout",
         [&](double seconds) { flags.client.timeout.emplace(seconds); },
         "The longest that a call may take (default: 5 for health, 30 for "
         "load, else no limit)")
      ->check(Within(1e-6, 1e9))
      ->type_name("SECONDS");
  app.add_option_function<double>(
         "--wait", [&](double seconds) { flags.client.wait.emplace(seconds); },
         "Wait this long for a server that is still starting")
      ->check(Within(0, 1e9))
      ->type_name("SECONDS");
  app.add_flag_callback(
      "--no-shared-memory", [&] { flags.client.shared_memory = false; },
      "Use gRPC alone, even on the server's host");
}

CLI::App& AddCommand(CLI::App& app, Flags& flags, Command command,
                     const std::string& name, const std::string& help) {
  return *app.add_subcommand(name, help)
              ->footer("See gatherctl --help for the options of all commands.")
              ->callback([&flags, command] { flags.command = command; });
}

void AddOutput(CLI::App& command, Flags& flags) {
  AddText(command, "-o,--output", flags.output, "FILE",
          "Write a .npy or .safetensors file, rather than print the values");
}

void AddData(CLI::App& command, Flags& flags) {
  AddPositional(command, "DATA", flags.data,
                "A .npy or .safetensors file, or a resident tensor's name");
}

void AddKey(CLI::App& command, Flags& flags) {
  AddPositional(command, "KEY", flags.key,
                "As in NumPy: '[1, ::2, ..., None, [0, 2], mask.npy]'");
}

void AddDimAndIndex(CLI::App& command, Flags& flags) {
  command.add_option("DIM", flags.dim, "The axis")->required();
  AddPositional(command, "INDEX", flags.key,
                "Positions such as 0,2,-1, a file, or a tensor's name");
}

void AddBagMode(CLI::App& command, BagMode& mode) {
  const auto store = [&mode](const std::string& name) {
    const std::optional<BagMode> named = BagModeNamed(name);
    if (!named)
      throw CLI::ValidationError("--mode", name + " is not sum, mean or max");
    mode = *named;
  };
  command
      .add_option_function<std::string>(
          "--mode", store, "How a bag's rows become one: sum, mean or max")
      ->type_name("MODE")
      ->default_str(std::string(NameOf(mode)));
}

void AddBags(CLI::App& command, BasicBags<std::string>& bags) {
  AddPositional(command, "INDICES", bags.indices,
                "Rows such as 0,2,5, a file, or a tensor's name. Without "
                "OFFSETS, a matrix with a bag in each row");
  AddText(command, "OFFSETS", bags.offsets, "",
          "Where in INDICES each bag starts, such as 0,2");
  AddBagMode(command, bags.mode);
  AddText(command, "--per-sample-weights", bags.per_sample_weights, "VALUES",
          "For a sum, a factor for each index");
  command.add_flag("--include-last-offset", bags.include_last_offset,
                   "The last offset is where the last bag ends");
  command
      .add_option_function<int64_t>(
          "--padding-idx", [&](int64_t row) { bags.padding_idx = row; },
          "Skip this row, and do not count it in a mean")
      ->type_name("ROW");
}

void AddOp(CLI::App& app, Flags& flags, const OpInfo& op) {
  CLI::App& command =
      AddCommand(app, flags, Command::kOp,
                 absl::StrReplaceAll(op.name, {{"_", "-"}}), op.summary);
  command.preparse_callback([&](size_t /*arguments*/) { flags.op = op.op; });
  AddData(command, flags);
  AddOutput(command, flags);
  AddText(command, "--device", flags.device, "DEVICE",
          "Where to run (default: where the data lives)");
  switch (op.arguments) {
    case Arguments::kKey:
      AddKey(command, flags);
      break;
    case Arguments::kDimAndIndex:
      AddDimAndIndex(command, flags);
      break;
    case Arguments::kDiagonal:
      command.add_option("-k,--diagonal", flags.diagonal,
                         "0 is the main one, and positive ones lie above it");
      break;
    case Arguments::kBags:
      AddBags(command, flags.bags);
      break;
  }
}

void AddPatterns(CLI::App& command, const std::string& name, Flags& flags) {
  const auto store = [&flags](const std::vector<std::string>& arguments) {
    for (const std::string& argument : arguments)
      flags.patterns.push_back(Unguarded(argument));
  };
  command
      .add_option_function<std::vector<std::string>>(
          name, store, "Only the tensors whose names match; repeatable")
      ->type_name("GLOB")
      ->allow_extra_args(!name.starts_with('-'));
}

void AddTensorCommands(CLI::App& app, Flags& flags) {
  AddPatterns(
      AddCommand(app, flags, Command::kList, "ls", "List the named tensors"),
      "PATTERN,--only", flags);

  CLI::App& put = AddCommand(app, flags, Command::kPut, "put",
                             "Store tensors, replacing any of the same names");
  AddPositional(put, "NAME", flags.name,
                "The name to give DATA. Without DATA, a file or a folder whose "
                "tensors keep their own names");
  AddText(put, "DATA", flags.source, "",
          "A file or a folder, as for gatherd --load, or a resident tensor's "
          "name");
  AddPatterns(put, "--only", flags);
  AddText(put, "--device", flags.device, "DEVICE", "Where to keep it");

  CLI::App& get = AddCommand(app, flags, Command::kGet, "get", "Read a tensor");
  AddPositional(get, "NAME", flags.name, "Its name");
  AddOutput(get, flags);

  AddPositional(
      AddCommand(app, flags, Command::kDrop, "drop", "Remove a tensor"), "NAME",
      flags.name, "Its name");
}

void AddSave(CLI::App& app, Flags& flags) {
  CLI::App& save = AddCommand(app, flags, Command::kSave, "save",
                              "Write tensors to a file, as of one moment");
  AddPositional(save, "FILE", flags.output, "A .safetensors file");
  save.add_option("NAME", flags.names,
                  "The tensors (default: all that have a name)")
      ->transform(Unguarded)
      ->type_name("");
}

Alpha ParseAlpha(const std::string& text) {
  if (int64_t integer = 0; absl::SimpleAtoi(text, &integer)) return integer;
  if (double real = 0; absl::SimpleAtod(text, &real)) return real;
  throw CLI::ValidationError("--alpha", text + " is not a number");
}

void AddWriteCommands(CLI::App& app, Flags& flags) {
  const auto add = [&](Command command, const char* name, const char* help,
                       auto add_place) -> CLI::App& {
    CLI::App& write = AddCommand(app, flags, command, name, help);
    AddPositional(write, "NAME", flags.name, "The tensor to change");
    add_place(write, flags);
    AddPositional(
        write, "VALUES", flags.data,
        "Numbers such as 0.5 or '[[1, 2]]', a file, or a tensor's name");
    return write;
  };
  add(Command::kAssign, "assign", "Do NAME[KEY] = VALUES", AddKey);
  add(Command::kIndexAdd, "index-add", "Add values at positions along one axis",
      AddDimAndIndex)
      .alias("index_add")
      ->add_option_function<std::string>(
          "--alpha",
          [&](const std::string& text) {
            flags.alpha = ParseAlpha(Unguarded(text));
          },
          "Multiply the values by this (default: 1)")
      ->type_name("NUMBER");
}

template <typename T>
CLI::Option* AddNumbers(CLI::App& command, const std::string& name,
                        std::vector<T>& numbers, double least, double most,
                        const std::string& help) {
  return command.add_option(name, numbers, help)
      ->delimiter(',')
      ->check(Within(least, most))
      ->type_name("N,");
}

CLI::Option* AddNumber(CLI::App& command, const std::string& name, auto& number,
                       double least, double most, const std::string& help) {
  return command.add_option(name, number, help)
      ->check(Within(least, most))
      ->capture_default_str();
}

void AddLoadOptions(CLI::App& load, LoadOptions& options) {
  CLI::Option* tensor = AddText(
      load, "--tensor", options.tensor, "DATA",
      "The table: a resident tensor's name, or a .npy or .safetensors file");
  AddNumbers(load, "--shape", options.shape, 1, 1e12,
             "Or generate one of float32 (default: 65536,128, or 64,64 with "
             "--send)")
      ->excludes(tensor);
  load.add_flag("--send", options.send, "Send the table with every request");
  AddText(load, "--device", options.device, "DEVICE", "Where to run");
  load.add_option("--ops", options.ops,
                  "A mix of index-select (the default), index, embedding-bag, "
                  "tril and triu, "
                  "such as index=9,tril=1")
      ->delimiter(',')
      ->type_name("OP[=WEIGHT],");
  AddNumbers(load, "--rows", options.rows, 1, 1e7,
             "Rows or bags per request; each takes one of these (default: 16)");
  AddNumbers(load, "--bag-size", options.bag_sizes, 1, 1e7,
             "Rows per bag; each takes one of these (default: 32)");
  AddBagMode(load, options.bag_mode);
  AddText(load, "--indices", options.indices, "KIND",
          "uniform, zipf, or a file of row numbers to replay");
  AddNumber(load, "--zipf-exponent", options.zipf_exponent, 0.01, 10,
            "How much zipf favours the first rows");
  AddNumber(load, "--invalid", options.invalid_share, 0, 1,
            "The share of requests that the server must refuse")
      ->type_name("SHARE");
  AddNumber(load, "--write-share", options.write_share, 0, 1,
            "The share of valid requests that assign rows of a generated table")
      ->type_name("SHARE");
  AddNumbers(load, "--concurrency", options.concurrencies, 1, 1024,
             "Most requests in flight; a stage for each (default: 4)");
  AddNumber(load, "--connections", options.connections, 1, 1024,
            "Separate clients to spread the requests over")
      ->type_name("N");
  AddNumbers(load, "--rate", options.rates, 0.01, 1e8,
             "Requests per second; a stage for each (default: a closed loop)");
  AddNumber(load, "--duration", options.seconds, 0.001, 1e7, "Of each stage")
      ->type_name("SECONDS");
  AddNumber(load, "--warm-up", options.warm_up_seconds, 0, 1e7,
            "Before each stage")
      ->type_name("SECONDS");
  load.add_option_function<double>(
          "--max-p99", [&](double ms) { options.max_p99_ms = ms; },
          "Fail if a stage's 99th percentile is higher")
      ->check(Within(0, 1e9))
      ->type_name("MS");
  AddText(load, "--report", options.report, "FILE", "Write an HTML report");
}

// Otherwise plain lookups would be measured, and taken for pooled ones.
void CheckBagOptions(const CLI::App& load, const LoadOptions& options) {
  for (const char* name : {"--bag-size", "--mode"}) {
    if (load.count(name) > 0 && !options.has_bags())
      throw CLI::ValidationError(name, "needs embedding-bag in --ops");
  }
}

}  // namespace

std::optional<int> ParseFlags(int argc, char** argv, Flags& flags) {
  CLI::App app("Talks to a gatherd server.", "gatherctl");
  app.set_version_flag("--version", "gatherctl " GATHERD_VERSION);
  app.require_subcommand(0, 1)->fallthrough();
  TlsOptions tls;
  AddConnectionOptions(app, flags, tls);
  app.add_flag("--json", flags.json, "Print JSON");

  AddCommand(app, flags, Command::kDevices, "devices", "List the devices");
  AddCommand(app, flags, Command::kShards, "shards",
             "Show which shard holds what, and whether it answers");
  AddTensorCommands(app, flags);
  AddWriteCommands(app, flags);
  AddSave(app, flags);
  for (const OpInfo& op : kOps) AddOp(app, flags, op);
  AddText(AddCommand(app, flags, Command::kHealth, "health",
                     "Succeed only if the server is serving"),
          "--device", flags.device, "DEVICE", "Ask about this device alone");
  CLI::App& load = AddCommand(app, flags, Command::kLoad, "load",
                              "Measure the server under load");
  AddLoadOptions(load, flags.load);

  try {
    app.parse(GuardedAndReversed(std::span(argv, argc).subspan(1)));
    CheckBagOptions(load, flags.load);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : kUsageExitCode;
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return kUsageExitCode;
  }
  if (std::ranges::any_of(
          std::array{"--tls", "--tls-ca", "--tls-cert", "--tls-server-name"},
          [&](const char* name) { return app.count(name) > 0; })) {
    flags.client.tls = tls;
  }
  return std::nullopt;
}

}  // namespace gatherd::cli
