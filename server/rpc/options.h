#ifndef GATHERD_SERVER_RPC_OPTIONS_H_
#define GATHERD_SERVER_RPC_OPTIONS_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "server/access/tls.h"
#include "server/access/tokens.h"

namespace gatherd {

// The flags that start with --shard.
struct ShardOptions {
  std::optional<int> own;
  std::vector<std::string> addresses;
  std::string token_file;
  std::string tls_ca;
  std::string tls_name;
};

// docs/configuration.md describes them, under their flags.
struct ServerOptions {
  std::vector<std::string> listen = {"127.0.0.1:50051"};
  std::string metrics_listen;
  std::string socket_group;
  bool insecure = false;
  bool replica = false;  // If so, only --load changes the store.
  TlsFiles tls;
  TokenSource write_tokens;
  TokenSource read_tokens;
  ShardOptions shards;
  int64_t max_streams = 4096;
  int64_t max_message_size = 16 << 20;
  std::chrono::milliseconds stall_timeout = std::chrono::seconds(30);
  std::chrono::milliseconds lease_grace = std::chrono::seconds(60);
  std::chrono::milliseconds drain_timeout = std::chrono::seconds(8);
};

}  // namespace gatherd

#endif  // GATHERD_SERVER_RPC_OPTIONS_H_
