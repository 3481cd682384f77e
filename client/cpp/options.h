#ifndef GATHERD_CLIENT_CPP_OPTIONS_H_
#define GATHERD_CLIENT_CPP_OPTIONS_H_

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>

namespace gatherd {

// Paths are of PEM files, which are read once, on connecting.
struct TlsOptions {
  // Who may have signed the server's certificate. If empty, the system's roots.
  std::string ca_file = {};

  // The client's own certificate and its key, if the server asks for one.
  std::string cert_file = {};
  std::string key_file = {};

  // The name in the server's certificate, if the address has another.
  std::string server_name = {};
};

struct ClientOptions {
  // The longest that one call may take, retries included.
  std::optional<std::chrono::duration<double>> timeout = std::nullopt;

  // Whether calls go through shared memory if the server is on this host.
  bool shared_memory = true;

  // Polled about ten times a second while a call lasts, on the calling thread
  // unless the call is asynchronous. Returning true cancels that call.
  std::function<bool()> interrupted = nullptr;

  // Sent with every call, less any white space around it.
  std::string token = {};

  // Unix sockets never use it.
  std::optional<TlsOptions> tls = std::nullopt;

  // Told the bytes of a long transfer, when `interrupted` is polled. The total
  // grows once the size of the results is known. The last report has
  // done == total, also if the call fails.
  std::function<void(int64_t done, int64_t total)> progress = nullptr;

  // How long Connect and IsServing wait for a server that does not listen yet,
  // where that is longer than they would try anyway.
  std::optional<std::chrono::duration<double>> wait = std::nullopt;

  // What a forked child starts, to speak gRPC for it: a path, or a name on
  // PATH.
  std::string relay_program = "gatherctl";
};

// For Client::With.
struct CallLimits {
  // Takes the place of ClientOptions::timeout.
  std::optional<std::chrono::duration<double>> timeout = std::nullopt;

  // A stop cancels the call at once.
  std::stop_token stop = {};
};

}  // namespace gatherd

#endif  // GATHERD_CLIENT_CPP_OPTIONS_H_
